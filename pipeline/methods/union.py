"""Methods that attack every batch under every threat."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline import attacks
from pipeline.config.radii import Norms
from pipeline.config.recipe import Cost
from pipeline.config.values import (
    AttackSteps,
)
from pipeline.methods.base import Method, Outcome

if TYPE_CHECKING:
    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel

from pipeline.methods.multi_step import MultiStep


class Average(MultiStep):
    """AVG (Tramèr and Boneh, 2019): the mean loss over an APGD attack under each threat."""

    threats_per_batch = "all"

    class Settings(MultiStep.Settings):
        threats: Norms = ["linf", "l2", "l1"]

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        found = (self.apgd(model, *turn) for turn in adversary.each_threat(batch))
        return Outcome.mean([Outcome.of_cross_entropy(model, batch, each.points) for each in found])

    def cost(self) -> Cost:
        steps, count = self.steps_per_batch(), len(self.threat_names)
        return Cost(steps, passes=2 * steps + count + 3 * count, training_passes=3 * count)


class Max(Average):
    """MAX (Tramèr and Boneh, 2019): the loss on each image's worst of those attacks."""

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        found = [self.apgd(model, *turn) for turn in adversary.each_threat(batch)]
        attacked = attacks.worst_of([each.points for each in found], [each.loss for each in found])
        return Outcome.of_cross_entropy(model, batch, attacked)

    def cost(self) -> Cost:
        steps = self.steps_per_batch()
        return Cost(steps, passes=2 * steps + len(self.threat_names) + 3)


class MSD(Method):
    """MSD (Maini, Wong and Kolter, 2020): one attack that chooses its norm at every step."""

    threats_per_batch = "all"

    class Settings(Method.Settings):
        threats: Norms = ["linf", "l2", "l1"]
        steps: AttackSteps = 50

    settings: Settings

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        attacked = model.attack(
            attacks.msd_attack,
            batch.images,
            adversary.threats,
            batch.attack_loss,
            self.settings.steps,
        )
        return Outcome.of_cross_entropy(model, batch, attacked)

    def cost(self) -> Cost:
        steps = self.settings.steps
        return Cost(steps, passes=steps * (2 + len(self.threat_names)) + 3)
