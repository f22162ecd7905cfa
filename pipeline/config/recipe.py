"""The typed recipe. Values live in the YAML files, where each says where it comes from."""

from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.config.catalog import METHODS, MODELS, NORMS
from pipeline.config.documents import Section
from pipeline.config.values import Count, Norms, Number, Radii, Share, below_one, one_of

Precision = Literal["bf16", "fp16", "fp32"]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]


def _lower(value: Any) -> str:
    return str(value).lower()


class ModelSettings(Section):
    name: Annotated[str, one_of(MODELS)]
    mean: tuple[Number, Number, Number]
    std: tuple[Positive, Positive, Positive]


class DataSettings(Section):
    train_images: Count | None
    validation_images: Annotated[int, Field(ge=0)] | None
    crop_padding: Annotated[int, Field(ge=0, le=128)]
    flip: bool


class MethodSettings(Section):
    name: Annotated[str, one_of(METHODS)]
    threats: Norms
    period: Count
    switch_together: bool
    radius_ramp: Share
    weight: NonNegative
    weight_ramp: Share
    noise: Annotated[NonNegative, AfterValidator(below_one)]
    group_size: Count


class TrainSettings(Section):
    epochs: Count
    batch_size: Annotated[int, Field(ge=2)]
    micro_batch: Annotated[int, Field(ge=2)]
    learning_rate: Positive
    warmup: Share
    momentum: Annotated[Number, Field(ge=0, lt=1)]
    weight_decay: NonNegative
    ema_horizon: Share
    precision: Annotated[Literal["auto", Precision], BeforeValidator(_lower)]
    compile: Annotated[Literal["auto", "true", "false"], BeforeValidator(_lower)]
    validate_every: Count
    checkpoint_every: Count
    log_every: Count

    @property
    def slot_size(self) -> int:
        return min(self.micro_batch, self.batch_size)

    @property
    def slots(self) -> int:
        return self.batch_size // self.slot_size


class Recipe(Section):
    seed: Annotated[int, Field(ge=0)]
    model: ModelSettings
    data: DataSettings
    threats: Radii
    method: MethodSettings
    train: TrainSettings

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        batch, slot, group = self.train.batch_size, self.train.slot_size, self.method.group_size
        if batch % slot:
            raise ValueError(
                f"train.batch_size={batch} is not a whole number of slots of "
                f"train.micro_batch={slot} images. Use {_multiples_around(batch, slot)}."
            )
        if slot > group and slot % group:
            raise ValueError(
                f"a slot of {slot} images (train.micro_batch) is not a whole number of groups of "
                f"method.group_size={group}. Use {_multiples_around(slot, group)}."
            )
        for norm in self.method.threats:
            if norm not in self.threats:
                raise ValueError(
                    f"method.threats has {norm}, which has no radius. Set threats.{norm}."
                )
        return self

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.in_full(), sort_keys=False)

    def in_full(self) -> dict[str, Any]:
        """Every key. A norm with no radius is null, or it would take the default recipe's."""
        return self.model_dump(mode="json") | {"threats": dict.fromkeys(NORMS) | self.threats}

    def identity(self) -> dict[str, Any]:
        """All that decides the result. The other keys may change when a run resumes."""
        free = {"compile", "checkpoint_every", "log_every"}
        return self.model_dump(mode="json", exclude={"train": free})


def _multiples_around(value: int, unit: int) -> str:
    below = value // unit * unit
    return f"{below} or {below + unit}"
