"""The `model` section of a recipe."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from pipeline.config.documents import Section
from pipeline.config.names import ACTIVATIONS, architecture
from pipeline.config.values import Number, Positive, listed, lower, one_of

_PerChannel = BeforeValidator(
    lambda value: [value] if isinstance(value, int | float) else listed(value)
)


class ModelSettings(Section):
    name: Annotated[str, AfterValidator(architecture)]
    activation: Annotated[str, AfterValidator(lower), one_of(ACTIVATIONS)] | None = None
    weights: str | None = None
    mean: Annotated[tuple[Number, ...], _PerChannel, Field(min_length=1)]
    std: Annotated[tuple[Positive, ...], _PerChannel, Field(min_length=1)]
