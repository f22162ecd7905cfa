"""Perceptual adversarial training (Laidlaw, Singla and Feizi, 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline import attacks
from pipeline.config.recipe import Cost
from pipeline.config.values import (
    AttackSteps,
    Positive,
)
from pipeline.methods.base import FileName, Inherited, Method, Outcome

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import ModelUnderAttack, TrainingModel

from pipeline.threats.perceptual import PERCEPTUAL_BISECTIONS


class PAT(Method):
    """Cross-entropy on images within a perceptual distance of the clean ones."""

    threats_per_batch = "none"

    class Settings(Method.Settings):
        steps: AttackSteps = 10
        distance: Inherited[FileName] = "self"  # the LPIPS network, which measures the distance
        bound: Inherited[Positive] = 0.5

    settings: Settings

    def setup(self, model: nn.Module) -> None:
        from pipeline.models.features import open_lpips_network

        network = open_lpips_network(self.settings.distance)
        self._lpips_network = network and network.to(next(model.parameters()).device)

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        bound, steps = adversary.radius_fraction * self.settings.bound, self.settings.steps

        def attack(under_attack: ModelUnderAttack) -> Tensor:
            with under_attack.in_evaluation_mode() as fixed:
                perception = attacks.Perception(fixed, fixed.module, self._lpips_network)
                start = batch.randomness.fork("start")
                return attacks.fast_lagrangian(
                    perception, batch.images, batch.labels, bound, start, steps
                )

        return Outcome.of_cross_entropy(model, batch, model.attack(attack))

    def cost(self) -> Cost:
        """Passes through another network, to measure the distance, are not counted."""
        steps = self.settings.steps
        measuring = (1 + steps + PERCEPTUAL_BISECTIONS) * (self.settings.distance == "self")
        return Cost(steps, passes=2 * steps + 3 + measuring)
