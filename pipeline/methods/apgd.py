"""Adversarial training with APGD, under the threat whose turn it is."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from pipeline.config.radii import Norms
from pipeline.config.recipe import Cost, Recipe
from pipeline.config.values import (
    AttackSteps,
)
from pipeline.errors import InputError
from pipeline.methods.base import Outcome

if TYPE_CHECKING:
    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel

from pipeline.methods.multi_step import MultiStep


class APGD(MultiStep):
    """Cross-entropy on the images that APGD finds. Under ℓ1 it is the paper's APGD-ℓ1."""

    class Settings(MultiStep.Settings):
        threats: Norms = ["l1"]

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        return Outcome.of_cross_entropy(model, batch, self.apgd(model, batch, adversary).points)

    def cost(self) -> Cost:
        steps = self.steps_per_batch()
        return Cost(steps, passes=2 * steps + 1 + 3)


class SAT(APGD):
    """SAT (Madaan et al., 2020): APGD under a threat that is drawn at random."""

    class Settings(APGD.Settings):
        threats: Norms = ["linf", "l2", "l1"]
        choice: Literal["alternate", "random", "weighted"] = "random"
        l1_steps: AttackSteps | None = 20


class EAT(APGD):
    """E-AT (Croce and Hein, 2021): a robust model, fine-tuned under ℓ∞ and ℓ1 in turn."""

    recipe_defaults: ClassVar = {"train": {"epochs": 3, "learning_rate": 0.05, "warmup": 0}}

    class Settings(APGD.Settings):
        threats: Norms = ["linf", "l1"]

    def check(self, recipe: Recipe) -> None:
        if recipe.model.weights is None:
            raise InputError("eat fine-tunes a robust model. Name one, as in model.weights=RUN.")
