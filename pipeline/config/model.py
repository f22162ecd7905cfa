"""The `model` section of a recipe."""

from typing import Annotated

from pydantic import AfterValidator

from pipeline.config.documents import Section
from pipeline.config.names import ACTIVATIONS, architecture
from pipeline.config.values import Number, Positive, lower, one_of


class ModelSettings(Section):
    name: Annotated[str, AfterValidator(architecture)]
    activation: Annotated[str, AfterValidator(lower), one_of(ACTIVATIONS)] | None = None
    weights: str | None = None
    mean: tuple[Number, Number, Number]
    std: tuple[Positive, Positive, Positive]
