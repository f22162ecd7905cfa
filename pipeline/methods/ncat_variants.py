"""The two relatives of NCAT that its paper compares it with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline.config.radii import Norms
from pipeline.config.recipe import Cost
from pipeline.config.values import (
    Proportion,
)
from pipeline.methods.base import Outcome

if TYPE_CHECKING:
    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel

from pipeline.methods.ncat import NCAT


class NuAT(NCAT):
    """NuAT (Sriramanan et al., 2021): NCAT's loss under one norm, with no curriculum."""

    class Settings(NCAT.Settings):
        threats: Norms = ["linf"]
        radius_ramp: Proportion = 0


class NCATAverage(NCAT):
    """NCAT-AVG: NCAT's loss, averaged over one step under each threat."""

    threats_per_batch = "all"

    class Settings(NCAT.Settings):
        threats: Norms = ["linf", "l2", "l1"]

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        clean_logits, turns = model(batch.images), adversary.each_threat(batch)
        return Outcome.mean([self.loss_from(clean_logits, model, *turn) for turn in turns])

    def cost(self) -> Cost:
        count = len(self.threat_names)
        return Cost(count, passes=3 + 5 * count, training_passes=3 + 3 * count)
