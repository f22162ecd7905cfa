"""How threats and their radii are written.

Names are only respelled here, so that a stored recipe is read without the code of its threats.
`pipeline.threats.check_radii` checks that they exist.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pipeline.config.values import is_auto, listed, parse_number
from pipeline.errors import InputError

# The paper's radii for images of 32 and of 224 pixels.
_PAPER_RADII = {"linf": (8 / 255, 4 / 255), "l2": (0.5, 1200 / 255), "l1": (12, 255)}
NORMS = tuple(_PAPER_RADII)


def radii_for(image_shape: Sequence[int]) -> dict[str, float]:
    """Radii for images of any size. Each grows as a power of the side, through the paper's two."""
    place = math.log(math.sqrt(image_shape[1] * image_shape[2]) / 32, 224 / 32)
    return {norm: low ** (1 - place) * high**place for norm, (low, high) in _PAPER_RADII.items()}


def usual_radii(image_shape: Sequence[int]) -> dict[str, float]:
    """The radii for a model that has none of its own."""
    if tuple(image_shape) not in ((3, 32, 32), (3, 224, 224)):
        raise InputError(
            "The paper's radii are for 32×32 and 224×224 colour images, and none are known for "
            "these. Name threats, such as linf=4/255."
        )
    return radii_for(image_shape)


def plain_norm(name: Any) -> str:
    """`linf` from `Linf`, `L_inf` or `ℓ∞`, and likewise for other norms. Other names are kept."""
    spelling = {"_": None, "-": None, " ": None, "ℓ": "l", "∞": "inf"}
    plain = str(name).lower().translate(str.maketrans(spelling))
    return plain if re.fullmatch(r"l(inf|\d)", plain) else str(name).strip()


def parse_radii(given: Mapping[str, Any]) -> dict[str, float]:
    """Radii by threat, with the paper's norms first. A radius of None leaves its threat out."""
    texts = dict.fromkeys(NORMS) | {plain_norm(name): text for name, text in given.items()}
    radii = {name: _radius(name, text) for name, text in texts.items() if text is not None}
    if not radii:
        raise InputError("no threat is given. Name at least one, such as linf=8/255.")
    return radii


def parse_several_radii(given: Any) -> dict[str, tuple[float, ...]]:
    """As `parse_radii`, but a threat may have a list of radii. They are put largest first."""
    if not isinstance(given, Mapping):
        raise InputError("it should give a radius for each threat, as in {'linf': 8 / 255}.")
    lists = {plain_norm(name): _as_list(each) for name, each in given.items() if each is not None}
    return {
        name: tuple(sorted({_radius(name, each) for each in lists[name]}, reverse=True))
        for name in parse_radii({name: next(iter(each), "[]") for name, each in lists.items()})
    }


def _as_list(radii: Any) -> Sequence[Any]:
    radii = radii.tolist() if hasattr(radii, "tolist") else radii  # an array or a tensor
    return listed(radii) if isinstance(radii, Sequence) else [radii]


def each_radius(radii: float | Sequence[float]) -> tuple[float, ...]:
    return tuple(radii) if isinstance(radii, Sequence) else (radii,)


def _radius(norm: str, text: Any) -> float:
    try:
        radius = parse_number(text)
        if not 0 < radius < math.inf:
            raise InputError("it should be a number above 0.")
        return radius
    except InputError as error:
        raise InputError(f"the {norm} radius is {text}, but {error}") from None


def _radii_or_auto(value: Any) -> dict[str, float | str]:
    if not isinstance(value, Mapping):
        raise InputError("it should give a radius for each threat, as in threats.linf=8/255.")
    texts = {plain_norm(name): text for name, text in value.items()}
    radii = parse_radii({norm: 0.5 if is_auto(text) else text for norm, text in texts.items()})
    return {norm: "auto" if is_auto(texts[norm]) else radii[norm] for norm in radii}


SeveralRadii = Annotated[dict[str, tuple[float, ...]], BeforeValidator(parse_several_radii)]


RadiiOrAuto = Annotated[dict[str, float | Literal["auto"]], BeforeValidator(_radii_or_auto)]


Norms = Annotated[
    list[Annotated[str, BeforeValidator(plain_norm)]], BeforeValidator(listed), Field(min_length=1)
]
