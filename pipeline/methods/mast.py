"""MAST, margin-aware single-step training: our own method, which builds on NCAT."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pipeline import attacks
from pipeline.config.radii import Norms
from pipeline.config.recipe import Cost
from pipeline.config.values import NonNegative, Positive, Proportion
from pipeline.methods.base import Outcome
from pipeline.methods.grouped import GroupedMethod

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.methods.batch import Adversary, Batch
    from pipeline.methods.model import TrainingModel
    from pipeline.threats import Threat

_TEMPERATURE = 0.2  # of the soft margin
_SHARPNESS = 5  # of the sigmoid that bounds the loss on that margin


class MAST(GroupedMethod):
    """One attack step from the clean pass's own gradient, and a bounded loss on its margin."""

    threats_per_batch = "all"

    class Settings(GroupedMethod.Settings):
        threats: Norms = ["linf", "linf", "l1"]  # The images take these in turn.
        radius_ramp: Proportion = 0.5
        nuclear_weight: NonNegative = 2.5
        margin_weight: NonNegative = 4
        sparse_stretch: Positive = 1.8  # the radius of an ℓ1 step, as a multiple of the threat's

    settings: Settings

    def loss(self, model: TrainingModel, batch: Batch, adversary: Adversary) -> Outcome:
        margin = partial(attacks.soft_margin, labels=batch.classes, temperature=_TEMPERATURE)
        clean_logits, gradient = model.with_input_gradient(batch.images, margin)

        attacked = self._step(batch, gradient, adversary)
        attacked_logits = model(attacked)

        error = (batch.cross_entropy(clean_logits) + batch.cross_entropy(attacked_logits)) / 2
        drift = attacks.mean_nuclear_norm(attacked_logits - clean_logits, self.settings.group_size)
        # Unlike cross-entropy, this spends nothing on images that are hopeless or already safe.
        broken = (_SHARPNESS * margin(attacked_logits)).sigmoid().mean()
        weights = adversary.schedule
        terms = {
            "cross_entropy": error,
            "nuclear_norm": drift,
            "margin_loss": broken,
            "accuracy": batch.accuracy(clean_logits),
            "attacked_accuracy": batch.accuracy(attacked_logits),
        }
        loss = error + weights["nuclear_weight"] * drift + weights["margin_weight"] * broken
        return Outcome(loss, attacked, terms)

    def _step(self, batch: Batch, gradient: Tensor, adversary: Adversary) -> Tensor:
        images, attacked, turns = batch.images, batch.images.clone(), self.settings.threats
        draws = batch.randomness.fork("height").uniform_like(images[:, :1, :1, :1])
        heights = (0.8 + 0.6 * draws).clamp(max=1)
        threats = dict(zip(self.threat_names, adversary.threats, strict=True))
        for place, name in enumerate(turns):
            threat, rows = threats[name], slice(place, None, len(turns))
            if threat.sparse:
                threat = threat.scaled(self.settings.sparse_stretch)
                attacked[rows] = _spread_step(threat, images[rows], gradient[rows], heights[rows])
            else:
                attacked[rows] = threat.steepest(images[rows], gradient[rows])
        return attacked

    def schedule(self, progress: float) -> Mapping[str, float]:
        return {
            "nuclear_weight": progress * self.settings.nuclear_weight,
            "margin_weight": progress * self.settings.margin_weight,
        }

    def cost(self) -> Cost:
        return Cost(attack_steps=1, passes=7, training_passes=6)


def _spread_step(threat: Threat, images: Tensor, gradient: Tensor, heights: Tensor) -> Tensor:
    """Moves pixels only `heights` of the way to 0 or 1, and so spends the budget on more of them.

    If the step always saturates the steepest few, a model learns to offer harmless ones as decoys.
    """
    assert threat.radius_fraction is not None
    wider = replace(threat, radius_fraction=threat.radius_fraction / heights.flatten(1))
    return images.lerp(wider.steepest(images, gradient), heights)
