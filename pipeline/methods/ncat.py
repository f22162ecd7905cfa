"""NCAT (Sriramanan, Gor and Feizi, 2022): Algorithm 1 of the paper."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from pipeline import attacks
from pipeline.config.recipe import Cost
from pipeline.config.values import NonNegative, PixelSizeOrAuto, Proportion, known
from pipeline.methods.base import Inherited, Outcome, ramp
from pipeline.methods.grouped import GroupedMethod

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel


class NCAT(GroupedMethod):
    """One attack step a batch, with a nuclear-norm penalty on how far it moves the logits."""

    class Settings(GroupedMethod.Settings):
        radius_ramp: Proportion = 0.9
        weight: Inherited[NonNegative] = 4  # λ
        weight_ramp: Inherited[Proportion] = 1
        noise: Inherited[PixelSizeOrAuto] = 4 / 255  # α

        def fitted(self, radii: Mapping[str, float]) -> Self:
            noise = radii["linf"] / 2 if self.noise == "auto" else self.noise
            return self.model_copy(update={"noise": noise})

    settings: Settings

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        return self.loss_from(model(batch.images), model, batch, adversary)

    def loss_from(
        self, clean_logits: Tensor, model: TrainingModel, batch: Batch, adversary: Adversary
    ) -> Outcome:
        """Cross-entropy on the clean images, plus how far one attack step moves their logits."""
        weight, group_size = adversary.schedule["lambda"], self.settings.group_size

        signs = batch.randomness.fork("noise").signs_like(batch.images)
        noise = adversary.radius_fraction * known(self.settings.noise) * signs
        objective = attacks.nuclear_objective(
            batch.labels, clean_logits.detach(), weight, group_size
        )
        attacked = model.attack(
            attacks.single_step, batch.images, adversary.threat, objective, noise
        )
        attacked_logits = model(attacked)

        error = batch.cross_entropy(clean_logits)
        drift = attacks.mean_nuclear_norm(attacked_logits - clean_logits, group_size)
        terms = {
            "cross_entropy": error,
            "nuclear_norm": drift,
            "accuracy": batch.accuracy(clean_logits),
            "attacked_accuracy": batch.accuracy(attacked_logits),
        }
        return Outcome(error + weight * drift, attacked, terms)

    def schedule(self, progress: float) -> Mapping[str, float]:
        return {"lambda": self.settings.weight * ramp(progress, self.settings.weight_ramp)}

    def cost(self) -> Cost:
        return Cost(attack_steps=1, passes=8, training_passes=6)
