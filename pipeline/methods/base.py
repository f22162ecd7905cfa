"""What a training method is, and what it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import ValidationInfo, field_validator

from pipeline.config.documents import Section
from pipeline.config.radii import Norms
from pipeline.config.recipe import Cost, Recipe
from pipeline.config.values import Count, Positive, Proportion, parse_number

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel

T = TypeVar("T")

INHERITED, PATH = "inherited", "path"
# A change of `method.name` resets the settings to the new method's defaults. One marked with this
# keeps the value from the recipe instead, as it suits the data rather than the method.
Inherited = Annotated[T, INHERITED]
# A setting that may name a file. A relative path is taken from the recipe that gives it.
FileName = Annotated[str, PATH]

_TURNS = ("choice", "choice_rate", "period", "switch_together")
_WITHOUT_EFFECT = {"one": (), "all": _TURNS, "none": ("threats", *_TURNS)}


@dataclass(frozen=True)
class Outcome:
    """What a method makes of one micro-batch."""

    loss: Tensor
    attacked: Tensor  # the images that TensorBoard shows beside the clean ones
    # Scalars to log, under the same names at every step. The guard against catastrophic
    # overfitting reads `attacked_accuracy`.
    terms: Mapping[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of_cross_entropy(cls, model: TrainingModel, batch: Batch, attacked: Tensor) -> Self:
        """The usual loss of adversarial training: cross-entropy on the attacked images alone."""
        logits = model(attacked)
        error = batch.cross_entropy(logits)
        terms = {"cross_entropy": error, "attacked_accuracy": batch.accuracy(logits)}
        return cls(error, attacked, terms)

    @classmethod
    def mean(cls, outcomes: Sequence[Outcome]) -> Outcome:
        """The mean loss and terms of several outcomes, with the last one's images."""
        last, count = outcomes[-1], len(outcomes)
        terms = {name: sum(each.terms[name] for each in outcomes) / count for name in last.terms}
        return cls(sum(each.loss for each in outcomes) / count, last.attacked, terms)  # type: ignore[arg-type]


class Method(ABC):
    """A way to train: its settings, its loss, its cost, and any state that it keeps.

    Only `loss` has to be written. On a GPU, `loss` and the two hooks around the update are
    recorded once as a CUDA graph and then replayed. So they must not read a tensor's value in
    Python, and must change their state in place. A method that cannot do so sets `capturable`.
    """

    # Whether a micro-batch is attacked under one threat in turn, under all of them, or under none.
    threats_per_batch: ClassVar[Literal["one", "all", "none"]] = "one"
    capturable: ClassVar[bool] = True
    # Values for the recipe's other sections, which a change to this method brings with it.
    recipe_defaults: ClassVar[Mapping[str, Any]] = {}

    class Settings(Section):
        """The keys of the recipe's `method` section. A method adds its own in a subclass."""

        threats: Norms = ["linf", "l1"]
        choice: Literal["alternate", "random", "weighted"] = "alternate"
        choice_rate: Inherited[Positive] = 1
        period: Inherited[Count] = 1
        switch_together: Inherited[bool] = False
        radius_ramp: Proportion = 0

        @field_validator("*", mode="before")
        @classmethod
        def _read_fractions(cls, value: Any, info: ValidationInfo) -> Any:
            """Any setting that is a float may be written as `8/255`."""
            is_float = cls.model_fields[info.field_name or ""].annotation in (float, float | None)
            return parse_number(value) if is_float and isinstance(value, str) else value

        def fitted(self, radii: Mapping[str, float]) -> Self:
            """These settings, with a value for any that follows the radii."""
            return self

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        """Attack one micro-batch through `model.attack`, and return the loss to minimise."""

    def cost(self) -> Cost | None:
        """What one image of one step costs, for reports and for comparisons at equal cost."""
        return None

    def schedule(self, progress: float) -> Mapping[str, float]:
        """Values that change as the run goes from 0 to 1. They are logged, and `loss` finds them
        as tensors in `adversary.schedule`."""
        return {}

    def check(self, recipe: Recipe) -> None:
        """Raise `ValueError` if the rest of the recipe does not suit this method."""

    def remarks(self, recipe: Recipe) -> list[str]:
        """Warnings for the log, about a recipe that can run but may surprise."""
        return []

    def setup(self, model: nn.Module) -> None:
        """Make any state. It is called once, with the model on its device."""

    def parameters(self) -> Mapping[str, Tensor]:
        """The method's own tensors to train. They are optimised and saved as the model's are."""
        return {}

    def before_update(self, model: nn.Module) -> None:
        """Called once a step, when each parameter's `grad` holds the whole batch's gradient."""

    def after_update(self, model: nn.Module) -> None:
        """Called once a step, after the optimiser and before the EMA."""

    def end_epoch(self, model: nn.Module, epoch: int) -> None:
        """Called on every rank when `epoch` epochs are done. It may run any Python."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must hold: tensors, numbers and text, in any lists and dicts."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take back what `state_dict` returned. Its tensors are on the model's device."""

    @classmethod
    def setting_names(cls) -> list[str]:
        """The settings that have an effect on this method."""
        idle = _WITHOUT_EFFECT[cls.threats_per_batch]
        return [key for key in cls.Settings.model_fields if key not in idle]

    @property
    def threat_names(self) -> list[str]:
        """The threats that it trains against, each once."""
        uses_none = self.threats_per_batch == "none"
        return [] if uses_none else list(dict.fromkeys(self.settings.threats))


def ramp(progress: float, length: float) -> float:
    """A value that rises in a line from 0 to 1 over the first `length` of the run."""
    return min(1, progress / length) if length else 1
