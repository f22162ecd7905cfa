"""TRADES (Zhang et al., 2019)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline import attacks
from pipeline.config.recipe import Cost
from pipeline.config.values import (
    NonNegative,
)
from pipeline.methods.base import Outcome

if TYPE_CHECKING:
    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel

from functools import partial

from pipeline.methods.multi_step import MultiStep

_START_NOISE = 0.001  # The divergence has no gradient at the clean image itself.


class TRADES(MultiStep):
    """Cross-entropy on the clean images, plus β times the KL divergence that PGD can reach."""

    class Settings(MultiStep.Settings):
        beta: NonNegative = 6

    settings: Settings

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        images, threat = batch.images, adversary.threat
        clean_logits = model(images)

        start = images + _START_NOISE * batch.randomness.fork("start").normal_like(images)
        objective = partial(attacks.kl_divergence, clean_logits.detach())
        attacked = model.attack(
            attacks.pgd_attack, images, threat, objective, start, self.steps(threat)
        )
        attacked_logits = model(attacked)

        error = batch.cross_entropy(clean_logits)
        divergence = attacks.kl_divergence(clean_logits, attacked_logits).mean()
        terms = {
            "cross_entropy": error,
            "kl_divergence": divergence,
            "accuracy": batch.accuracy(clean_logits),
            "attacked_accuracy": batch.accuracy(attacked_logits),
        }
        return Outcome(error + self.settings.beta * divergence, attacked, terms)

    def cost(self) -> Cost:
        steps = self.steps_per_batch()
        return Cost(steps, passes=2 * steps + 6, training_passes=6)
