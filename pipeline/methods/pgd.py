"""Adversarial training with PGD (Madry et al., 2018), which the paper calls ℓ∞-AT."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline import attacks
from pipeline.config.recipe import Cost
from pipeline.methods.base import Inherited, Outcome

if TYPE_CHECKING:
    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel

from pipeline.methods.multi_step import MultiStep


class PGD(MultiStep):
    """Cross-entropy on the images that PGD finds from a random start."""

    class Settings(MultiStep.Settings):
        random_start: Inherited[bool] = True

    settings: Settings

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        images, threat = batch.images, adversary.threat
        start = adversary.random_start(batch) if self.settings.random_start else images
        attacked = model.attack(
            attacks.pgd_attack, images, threat, batch.attack_loss, start, self.steps(threat)
        )
        return Outcome.of_cross_entropy(model, batch, attacked)

    def cost(self) -> Cost:
        steps = self.steps_per_batch()
        return Cost(steps, passes=2 * steps + 3)
