"""The typed recipe. Its values live in the YAML files, where each says where it comes from.

A default here is only what a stored recipe means by leaving the key out. Components appear as plain
names and data, so a stored recipe is read without them.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from pipeline.config.components import short_name
from pipeline.config.documents import Section, map_text
from pipeline.config.model import ModelSettings, typed_argument
from pipeline.config.radii import NORMS, RadiiOrAuto
from pipeline.config.values import (
    Count,
    ListOf,
    NonNegative,
    Number,
    Positive,
    Proportion,
    known,
    lower,
    multiples_around,
)

Precision = Literal["bf16", "fp16", "fp32"]
# These do not decide the result, so they may change when a run resumes.
_FREE_KEYS = {
    "compile",
    "checkpoint_every",
    "checkpoint_minutes",
    "log_every",
    "loggers",
    "on_code_change",
    "on_collapse",
    "profile_at",
}


class Cost(NamedTuple):
    """What one image of one step costs.

    A pass is one image through the network, in one direction. Training on an image takes three
    passes, and a gradient by the input takes two.
    """

    attack_steps: float
    passes: float
    training_passes: float = 3  # those of `passes` that are not an attack's


class MethodSection(Section):
    """A method's name and its settings, which the method's own class has checked."""

    model_config = ConfigDict(extra="allow")

    name: str
    cost: Cost | None = None  # worked out from the settings, and stored for reports

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class DataSettings(Section):
    made_for: str = "cifar10"  # `bench` makes up images of this data set's shape
    train_images: Count | None
    validation_images: Annotated[int, Field(ge=0)] | None
    crop_padding: Annotated[int, Field(ge=0, le=128)]
    crop_area: Annotated[Number, Field(gt=0, le=1)] = 0.08
    flip: bool
    cutmix: Proportion = 0
    extra: str | None = None
    extra_share: Annotated[Number, Field(gt=0, le=1)] = 0.7


class TrainSettings(Section):
    epochs: Count
    steps: Count | None = None
    extra_epochs: ListOf[Count] = []
    batch_size: Annotated[int, Field(ge=2)]
    micro_batch: Annotated[int, Field(ge=2)]
    optimizer: str = "sgd"
    optimizer_args: Annotated[dict[str, Any], BeforeValidator(typed_argument)] = {}
    learning_rate: Positive
    muon_rate: Positive = 0.01
    muon_decay: NonNegative = 0.05
    schedule: Annotated[Literal["linear", "cosine", "step"], BeforeValidator(lower)] = "linear"
    milestones: ListOf[Proportion] = [0.5, 0.75]
    warmup: Proportion
    momentum: Annotated[Number, Field(ge=0, lt=1)]
    weight_decay: NonNegative
    clip_grad: Positive | None = None
    label_smoothing: Annotated[Number, Field(ge=0, lt=1)] = 0
    awp: Annotated[Number, Field(ge=0, lt=1)] = 0
    awp_start: Proportion = 0.1
    ema_horizon: Proportion
    precision: Annotated[Literal["auto", Precision], BeforeValidator(lower)]
    compile: Annotated[
        Literal["auto", "false", "capture", "true", "graphs"], BeforeValidator(lower)
    ]
    validate_every: Count
    on_collapse: Literal["stop", "continue"] = "stop"
    on_code_change: Literal["stop", "continue"] = "stop"
    checkpoint_every: Count
    checkpoint_minutes: Positive = 5
    log_every: Count
    loggers: ListOf[str] = ["tensorboard"]
    profile_at: Count | None = None

    @property
    def micro_batch_size(self) -> int:
        return min(self.micro_batch, self.batch_size)

    @property
    def micro_batches(self) -> int:
        return self.batch_size // self.micro_batch_size


class Recipe(Section):
    seed: Annotated[int, Field(ge=0)]
    model: ModelSettings
    data: DataSettings
    threats: RadiiOrAuto
    method: MethodSection
    train: TrainSettings

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        batch, size = self.train.batch_size, self.train.micro_batch_size
        if batch % size:
            raise ValueError(
                f"train.batch_size={batch} is not a whole number of micro-batches of "
                f"train.micro_batch={size} images. Use {multiples_around(batch, size)}."
            )
        if self.data.extra and not self.extra_per_micro_batch:
            raise ValueError(
                f"data.extra_share={self.data.extra_share:g} gives no extra image to a micro-batch "
                f"of {size}. Raise it, or raise train.micro_batch."
            )
        return self

    @property
    def radii(self) -> dict[str, float]:
        return {name: known(radius) for name, radius in self.threats.items()}

    @property
    def extra_per_micro_batch(self) -> int:
        return round(self.data.extra_share * self.train.micro_batch_size) if self.data.extra else 0

    def with_train(self, **changes: Any) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.in_full(), sort_keys=False)

    def in_full(self) -> dict[str, Any]:
        """Every key. A norm with no radius is null, or it would take the default recipe's."""
        keys = self.model_dump(mode="json", exclude={"method": {"cost"}})
        return keys | {"threats": dict.fromkeys(NORMS) | self.threats}

    def identity(self) -> dict[str, Any]:
        """All that decides the result. Files count by name, as a run may change machines."""
        free = {"train": _FREE_KEYS, "method": {"cost"}, "data": {"made_for"}}
        keys = self.model_dump(mode="json", exclude=free)
        return map_text(keys, lambda text: Path(text).name if text[:1] == "/" else short_name(text))
