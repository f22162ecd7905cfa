"""Training with no attack."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline.config.recipe import Cost
from pipeline.methods.base import Method, Outcome

if TYPE_CHECKING:
    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel


class Plain(Method):
    """Cross-entropy on the clean images."""

    threats_per_batch = "none"

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        logits = model(batch.images)
        error = batch.cross_entropy(logits)
        terms = {"cross_entropy": error, "accuracy": batch.accuracy(logits)}
        return Outcome(error, batch.images, terms)

    def cost(self) -> Cost:
        return Cost(attack_steps=0, passes=3)

    @classmethod
    def setting_names(cls) -> list[str]:
        return [key for key in super().setting_names() if key != "radius_ramp"]
