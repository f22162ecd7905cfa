"""The `model` section of a recipe, and the options that describe an outside model."""

import ast
import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from pipeline.config.documents import Section, parse_yaml
from pipeline.config.names import ACTIVATIONS, architecture, is_factory
from pipeline.config.values import Number, Positive, listed, lower, one_of, parse_number
from pipeline.errors import InputError


class Normalization(NamedTuple):
    mean: tuple[float, ...]
    std: tuple[float, ...]


NORMALIZATIONS = {
    "none": Normalization((0,), (1,)),
    "cifar10": Normalization((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)),
    "cifar100": Normalization((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "imagenet": Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "mnist": Normalization((0.1307,), (0.3081,)),
}


def typed_argument(value: Any) -> Any:
    """A network's argument, with text read as the number, flag or list that it spells.

    Text in quotes keeps its quotes until the network is built, so reading twice changes nothing.
    """
    if isinstance(value, dict):
        return {key: typed_argument(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed_argument(item) for item in value]
    if not isinstance(value, str):
        return value
    try:
        literal = ast.literal_eval({"true": "True", "false": "False"}.get(value.lower(), value))
        return value if isinstance(literal, str) else json.loads(json.dumps(literal))
    except (ValueError, SyntaxError, TypeError):
        return value


_PerChannel = BeforeValidator(
    lambda value: [value] if isinstance(value, int | float) else listed(value)
)
_Arguments = Annotated[dict[str, Any], BeforeValidator(lambda args: typed_argument(args or {}))]


class ModelSettings(Section):
    name: Annotated[str, AfterValidator(architecture)]
    args: _Arguments = Field(default_factory=dict)
    activation: Annotated[str, AfterValidator(lower), one_of(ACTIVATIONS)] | None = None
    weights: str | None = None
    mean: Annotated[tuple[Number, ...], _PerChannel, Field(min_length=1)] | None
    std: Annotated[tuple[Positive, ...], _PerChannel, Field(min_length=1)] | None

    @property
    def normalization(self) -> Normalization | None:
        if self.mean is None and self.std is None:
            return None
        return Normalization(self.mean or (0,), self.std or (1,))


def network_defaults(name: object) -> dict[str, Any]:
    """What a recipe gets when it changes to this network, under the keys set along with the name.

    A user's network takes images in [0, 1], so it does not inherit another network's normalisation.
    """
    is_users = isinstance(name, str) and not name.endswith(".py") and is_factory(name)
    return {"model": {"mean": None, "std": None}} if is_users else {}


def parse_model_args(options: Iterable[str]) -> dict[str, str]:
    """The keys and values of `--model-arg KEY=VALUE`."""
    arguments = {}
    for option in options:
        key, equals, text = (part.strip() for part in option.partition("="))
        if not (key.isidentifier() and equals and text):
            raise InputError(f"--model-arg {option} should be KEY=VALUE, as in depth=28.")
        arguments[key] = text
    return arguments


def typed_model_args(arguments: Mapping[str, str]) -> dict[str, Any]:
    """The values of `--model-arg`, read as a recipe reads those of `model.args`."""
    return {
        key: typed_argument(parse_yaml(text, f"--model-arg {key}={text}"))
        for key, text in arguments.items()
    }


def parse_normalization(text: str) -> Normalization:
    """The value of `--normalize`: a data set's name, or `MEAN:STD`."""
    if known := NORMALIZATIONS.get(text.strip().lower().replace("-", "")):
        return known
    try:
        mean, std = (
            tuple(map(parse_number, part.strip("[]() ").split(","))) for part in text.split(":")
        )
        if all(abs(value) <= 1 for value in mean) and all(
            0 < value < float("inf") for value in std
        ):
            return Normalization(mean, std)
    except ValueError:
        pass
    raise InputError(
        f"--normalize {text} should be {', '.join(NORMALIZATIONS)}, or MEAN:STD for pixels in "
        "[0, 1], with a positive STD, as in 0.5:0.25 or 0.49,0.48,0.45:0.25,0.24,0.26."
    )
