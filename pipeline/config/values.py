"""Kinds of value that settings share: fractions, shares, names from a table, and radii."""

import itertools
import logging
import math
import re
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from pipeline.config.catalog import NORMS
from pipeline.config.documents import suggest
from pipeline.errors import InputError

log = logging.getLogger(__name__)


def parse_number(value: Any) -> float:
    """A number, also when written as `8/255` or `5e-4`."""
    numerator, slash, denominator = str(value).partition("/")
    try:
        return float(numerator) / float(denominator) if slash else float(numerator)
    except (ValueError, ZeroDivisionError):
        raise InputError("it should be a number, such as 0.5, 5e-4 or 8/255.") from None


def format_radius(radius: float) -> str:
    """`8/255` where the radius is that and has no short decimal form."""
    levels = Fraction(radius * 255).limit_denominator(10)
    if round(radius, 4) != radius and math.isclose(levels, radius * 255, rel_tol=1e-9):
        return f"{float(levels):g}/255"
    return f"{radius:g}"


def spans(numbers: Iterable[int], separator: str = ", ") -> str:
    """`0-2, 5` for 0, 1, 2 and 5."""
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    return separator.join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def one_of(choices: Collection[str]) -> AfterValidator:
    def listed(name: str) -> str:
        if name not in choices:
            raise InputError(f"unknown name. {suggest(name, list(choices))}")
        return name

    return AfterValidator(listed)


def plain_norm(name: Any) -> str:
    """`linf` from `Linf`, `L_inf` or `ℓ∞`, and likewise for the others."""
    spelling = {"_": None, "-": None, " ": None, "ℓ": "l", "∞": "inf"}
    return str(name).lower().translate(str.maketrans(spelling))


def parse_norm(name: Any) -> str:
    if (norm := plain_norm(name)) not in NORMS:
        raise InputError(f"unknown norm `{name}`. Choose from {', '.join(NORMS)}.")
    return norm


def below_one(value: float) -> float:
    if value >= 1:
        raise InputError(f"pixels run from 0 to 1. Did you mean {value:g}/255?")
    return value


def parse_radii(given: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> dict[str, float]:
    """Radii by norm, in the order of `NORMS`. A radius of None leaves its norm out."""
    pairs = given.items() if isinstance(given, Mapping) else given
    texts = {parse_norm(name): text for name, text in pairs}
    radii = {norm: _radius(norm, texts[norm]) for norm in NORMS if texts.get(norm) is not None}
    if not radii:
        raise InputError("no threat is given. Name at least one, such as linf=8/255.")
    return radii


def check_radii_fit(radii: Mapping[str, float], image_shape: Iterable[int]) -> None:
    """Refuse a ball that holds every image there is: its radius was meant in other units."""
    for norm, usual in {"l2": 0.5, "l1": 12}.items():
        if radii.get(norm, usual) < usual / 100:
            log.warning(
                f"The {norm} radius {radii[norm]:g} is so small that most images survive it. "
                f"CIFAR-10's usual one is {usual}, not divided by 255."
            )
    values = math.prod(image_shape)
    for norm, diameter in {"l2": math.sqrt(values), "l1": values}.items():
        if radii.get(norm, 0) >= diameter:
            raise InputError(
                f"The {norm} radius {radii[norm]:g} can turn any image into any other, as pixels "
                f"run from 0 to 1. Did you mean {radii[norm]:g}/255?"
            )


def _radius(norm: str, text: Any) -> float:
    try:
        radius = parse_number(text)
        if not 0 < radius < math.inf:
            raise InputError("it should be a number above 0.")
        return below_one(radius) if norm == "linf" else radius
    except InputError as error:
        raise InputError(f"the {norm} radius is {text}, but {error}") from None


def _radii_section(value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise InputError("it should give a radius for each norm, as in threats.linf=8/255.")
    return parse_radii(value)


def _radii_or_auto(value: Any) -> dict[str, float | str]:
    if not isinstance(value, Mapping):
        return dict(_radii_section(value))
    texts = {parse_norm(name): text for name, text in value.items()}
    radii = parse_radii({norm: 0.5 if _is_auto(text) else text for norm, text in texts.items()})
    return {norm: "auto" if _is_auto(texts[norm]) else radii[norm] for norm in radii}


def _is_auto(value: Any) -> bool:
    return str(value).lower() == "auto"


def _pixel_size(value: Any) -> float | str:
    if _is_auto(value):
        return "auto"
    if not (number := parse_number(value)) >= 0:
        raise InputError("it should be 0 or more.")
    return below_one(number)


def known(value: float | Literal["auto"]) -> float:
    """A setting of a recipe that has been fitted to its images."""
    assert value != "auto"
    return value


def _with_exponent(value: Any) -> Any:
    """`1e5` as a number, which then counts if it is whole."""
    return float(value) if re.fullmatch(r"[\d.]+[eE]\+?\d+", str(value)) else value


def _listed(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


Number = Annotated[float, BeforeValidator(parse_number)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_with_exponent)]
Radii = Annotated[dict[str, float], BeforeValidator(_radii_section)]
RadiiOrAuto = Annotated[dict[str, float | Literal["auto"]], BeforeValidator(_radii_or_auto)]
PixelSizeOrAuto = Annotated[float | Literal["auto"], BeforeValidator(_pixel_size)]
Norms = Annotated[
    list[Annotated[str, BeforeValidator(parse_norm)]], BeforeValidator(_listed), Field(min_length=1)
]
