"""RAMP (Jiang and Singh, 2024)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline import attacks
from pipeline.config.radii import Norms
from pipeline.config.recipe import Cost, Recipe
from pipeline.config.values import (
    NonNegative,
)
from pipeline.errors import InputError
from pipeline.methods.base import Outcome

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel

from dataclasses import replace

from pipeline.methods.multi_step import MultiStep


class RAMP(MultiStep):
    """Each image's worse of two attacks, with the second's predictions paired to the first's.

    A second copy of the weights trains on the clean images of the same batches. At the end of each
    epoch, the part of its change that agrees with the model's is blended into the model.
    """

    threats_per_batch = "all"

    class Settings(MultiStep.Settings):
        threats: Norms = ["linf", "l1"]
        pairing_weight: NonNegative = 5  # λ
        clean_copy: bool = True

    settings: Settings

    def setup(self, model: nn.Module) -> None:
        trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
        copied = trained if self.settings.clean_copy else {}
        self._start = {name: each.detach().clone() for name, each in copied.items()}
        self._clean = {name: each.clone().requires_grad_() for name, each in self._start.items()}

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        turns = [replace(adversary, threat=threat) for threat in adversary.threats]
        attacked = [self.apgd(model, batch, turn).points for turn in turns]
        first, second = (model(images) for images in attacked)

        error = (
            batch.cross_entropy(first, "none").maximum(batch.cross_entropy(second, "none")).mean()
        )
        right = first.argmax(1) == batch.classes
        pairing = (attacks.kl_divergence(first, second) * right).sum() / right.sum().clamp(min=1)
        loss = error + self.settings.pairing_weight * pairing
        terms = {
            "cross_entropy": error,
            "kl_divergence": pairing,
            "attacked_accuracy": (right & (second.argmax(1) == batch.classes)).float().mean(),
        }
        if self._clean:
            clean_error = batch.cross_entropy(model.with_weights(self._clean, batch.images))
            loss, terms["clean_copy_cross_entropy"] = loss + clean_error, clean_error
        return Outcome(loss, attacked[adversary.threat is adversary.threats[1]], terms)

    def parameters(self) -> Mapping[str, Tensor]:
        return self._clean

    def end_epoch(self, model: nn.Module, epoch: int) -> None:
        for name, start in self._start.items():
            weights, clean = model.get_parameter(name).detach(), self._clean[name].detach()
            robust_change, clean_change = weights - start, clean - start
            lengths = (robust_change.norm() * clean_change.norm()).clamp(min=1e-30)
            cosine = (robust_change * clean_change).sum() / lengths
            start += robust_change / 2 + cosine.clamp(min=0) * clean_change / 2
            weights.copy_(start)
            clean.copy_(start)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._start)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, start in self._start.items():
            start.copy_(state[name])

    def cost(self) -> Cost:
        steps, training = self.steps_per_batch(), 6 + 3 * self.settings.clean_copy
        return Cost(steps, passes=2 * steps + 2 + training, training_passes=training)

    def check(self, recipe: Recipe) -> None:
        if len(self.threat_names) != 2:
            raise InputError("ramp pairs two threats. Name two, as in method.threats=linf,l1.")
