"""What the methods with an attack of several steps have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline import attacks
from pipeline.config.radii import Norms
from pipeline.config.values import (
    AttackSteps,
)
from pipeline.methods.base import Method

if TYPE_CHECKING:
    from pipeline.attacks.apgd import Iterate
    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel

from statistics import mean

from pipeline.threats import THREATS, Threat


class MultiStep(Method):
    """A method whose attack takes `method.steps` steps, or `method.l1_steps` if it is sparse."""

    class Settings(Method.Settings):
        threats: Norms = ["linf"]
        steps: AttackSteps = 10
        l1_steps: AttackSteps | None = None

    settings: Settings

    def steps(self, threat: Threat | type[Threat]) -> int:
        return (self.settings.l1_steps if threat.sparse else None) or self.settings.steps

    def steps_per_batch(self) -> float:
        """The sum over the threats if a batch meets them all, and otherwise the mean."""
        if self.threats_per_batch == "all":
            return sum(self.steps(THREATS.find(name)) for name in self.threat_names)
        return mean(self.steps(THREATS.find(name)) for name in self.settings.threats)

    def apgd(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Iterate:
        """APGD from the clean images: under ℓ1, ten steps do not recover from a random start."""
        images, threat = batch.images, adversary.threat
        return model.attack(
            attacks.apgd_attack,
            images,
            threat,
            batch.attack_loss,
            batch.classes,
            self.steps(threat),
        )
