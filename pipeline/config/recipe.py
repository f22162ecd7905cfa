"""The typed recipe. Values live in the YAML files, where each says where it comes from.

A default here is only what a stored recipe means by leaving the key out.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.config.catalog import METHODS, WITH_EVERY_NORM, WITHOUT_NORMS, Cost
from pipeline.config.documents import Section
from pipeline.config.model import ModelSettings
from pipeline.config.radii import NORMS, Norms, RadiiOrAuto
from pipeline.config.values import (
    Count,
    NonNegative,
    Number,
    PixelSizeOrAuto,
    Positive,
    Proportion,
    known,
    lower,
    one_of,
)

PATH_KEYS = (("model", "name"), ("model", "weights"), ("data", "extra"), ("method", "distance"))

Precision = Literal["bf16", "fp16", "fp32"]


class DataSettings(Section):
    train_images: Count | None
    validation_images: Annotated[int, Field(ge=0)] | None
    crop_padding: Annotated[int, Field(ge=0, le=128)]
    crop_area: Annotated[Number, Field(gt=0, le=1)] = 0.08
    flip: bool
    extra: str | None = None
    extra_share: Annotated[Number, Field(gt=0, le=1)] = 0.7


class MethodSettings(Section):
    name: Annotated[str, AfterValidator(lower), one_of(METHODS)]
    threats: Norms
    choice: Literal["alternate", "random", "weighted"] = "alternate"
    choice_rate: Positive = 1
    period: Count
    switch_together: bool
    radius_ramp: Proportion
    weight: NonNegative
    weight_ramp: Proportion
    noise: PixelSizeOrAuto
    group_size: Count
    random_start: bool = True
    steps: Annotated[Count, Field(le=1000)] = 10
    l1_steps: Annotated[Count, Field(le=1000)] | None = None
    distance: str = "self"
    bound: Positive = 0.5

    @property
    def norms(self) -> list[str]:
        """Those trained against, each once."""
        return [] if self.name in WITHOUT_NORMS else list(dict.fromkeys(self.threats))

    @property
    def cost(self) -> Cost:
        return METHODS[self.name].cost(self)

    def steps_for(self, norm: str) -> int:
        return (self.l1_steps if norm == "l1" else None) or self.steps


class TrainSettings(Section):
    epochs: Count
    steps: Count | None = None
    batch_size: Annotated[int, Field(ge=2)]
    micro_batch: Annotated[int, Field(ge=2)]
    optimizer: Annotated[Literal["sgd", "muon"], BeforeValidator(lower)] = "sgd"
    learning_rate: Positive
    muon_rate: Positive = 0.01
    muon_decay: NonNegative = 0.05
    warmup: Proportion
    momentum: Annotated[Number, Field(ge=0, lt=1)]
    weight_decay: NonNegative
    ema_horizon: Proportion
    precision: Annotated[Literal["auto", Precision], BeforeValidator(lower)]
    compile: Annotated[Literal["auto", "true", "false", "graphs"], BeforeValidator(lower)]
    validate_every: Count
    on_collapse: Literal["stop", "continue"] = "stop"
    checkpoint_every: Count
    log_every: Count
    profile_at: Count | None = None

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
    threats: RadiiOrAuto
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
        if self.method.name == "eat" and self.model.weights is None:
            raise ValueError("eat fine-tunes a robust model. Name one, as in model.weights=RUN.")
        if (
            self.method.choice != "alternate"
            and self.method.name in WITHOUT_NORMS + WITH_EVERY_NORM
        ):
            raise ValueError(f"{self.method.name} chooses no threat. Leave out method.choice.")
        if self.data.extra and not self.extra_per_slot:
            raise ValueError(
                f"data.extra_share={self.data.extra_share:g} gives no image to a slot of {slot}. "
                "Raise it, or train.micro_batch."
            )
        for norm in self.method.norms:
            if norm not in self.threats:
                raise ValueError(
                    f"method.threats has {norm}, which has no radius. Set threats.{norm}."
                )
        return self

    @property
    def radii(self) -> dict[str, float]:
        return {norm: known(radius) for norm, radius in self.threats.items()}

    @property
    def extra_per_slot(self) -> int:
        return round(self.data.extra_share * self.train.slot_size) if self.data.extra else 0

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.in_full(), sort_keys=False)

    def in_full(self) -> dict[str, Any]:
        """Every key. A norm with no radius is null, or it would take the default recipe's."""
        return self.model_dump(mode="json") | {"threats": dict.fromkeys(NORMS) | self.threats}

    def identity(self) -> dict[str, Any]:
        """All that decides the result. The other keys may change when a run resumes."""
        free = {"compile", "checkpoint_every", "log_every", "on_collapse", "profile_at"}
        settings = self.model_dump(mode="json", exclude={"train": free})
        # A run may move to a machine that has its files elsewhere.
        for section, key in PATH_KEYS:
            settings[section][key] = settings[section][key] and Path(settings[section][key]).name
        return settings


def _multiples_around(value: int, unit: int) -> str:
    below = value // unit * unit
    return f"{below} or {below + unit}"
