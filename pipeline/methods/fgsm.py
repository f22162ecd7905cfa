"""Adversarial training with one step on the cross-entropy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline import attacks
from pipeline.config.radii import Norms
from pipeline.config.recipe import Cost
from pipeline.methods.base import Inherited, Method, Outcome

if TYPE_CHECKING:
    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel


class RFGSM(Method):
    """R-FGSM (Wong, Rice and Kolter, 2020): a random start and one step, or FGSM without it."""

    class Settings(Method.Settings):
        threats: Norms = ["linf"]
        random_start: Inherited[bool] = True

    settings: Settings

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        images, threat = batch.images, adversary.threat
        start = adversary.random_start(batch) if self.settings.random_start else images
        attacked = model.attack(
            attacks.single_step, images, threat, batch.attack_loss, start - images
        )
        return Outcome.of_cross_entropy(model, batch, attacked)

    def cost(self) -> Cost:
        return Cost(attack_steps=1, passes=5)


class NFGSM(Method):
    """N-FGSM (de Jorge et al., 2022): noise of twice the radius, one step, and no projection."""

    class Settings(Method.Settings):
        threats: Norms = ["linf"]

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        threat = adversary.threat
        start = threat.scaled(2).random_start(batch.images, batch.randomness.fork("start"))
        _, gradient = model.attack(attacks.input_gradient, start, batch.attack_loss)
        return Outcome.of_cross_entropy(model, batch, threat.steepest(start, gradient))

    def cost(self) -> Cost:
        return Cost(attack_steps=1, passes=5)
