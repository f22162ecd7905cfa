"""The guard against catastrophic overfitting: a model that learns to beat one step, and no more."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor, nn

from pipeline.attacks.apgd import apgd_attack
from pipeline.attacks.ascent import ascend
from pipeline.attacks.gradient import losses_for
from pipeline.evaluation.metered import evaluating
from pipeline.threats import Threat

IMAGES = 100
STEPS = 10


class Reading(NamedTuple):
    """How the weights in training do on validation images, at the radius of the moment."""

    one_step: float
    multi_step: float
    loss: float  # cross-entropy under the multi-step attack


def take_readings(
    model: nn.Module, images: Tensor, labels: Tensor, threats: Mapping[str, Threat]
) -> dict[str, Reading]:
    """Attack the raw weights, which collapse some time before their average does."""
    readings = {}
    with evaluating(model, images.device) as metered:
        for name, threat in threats.items():
            stepped = ascend(metered, images, images, threat, losses_for(labels), steps=1)
            right = metered(stepped).argmax(1) == labels
            worst = apgd_attack(metered, images, threat, losses_for(labels), labels, STEPS)
            figures = (right, right & ~worst.wrong, worst.loss)
            readings[name] = Reading(*(float(each.double().mean()) for each in figures))
    return readings


def find_collapse(readings: dict[str, Reading], training: float | None, images: int) -> str | None:
    """Describe the signs of a collapse, if any. `training` is the accuracy on attacked batches.

    One step on the validation images must hold too, or a model that had only memorised a small
    training set would count. The gap must also be more than so few images give by chance.
    """
    for norm, reading in readings.items():
        held, left = min(1 if training is None else training, reading.one_step), reading.multi_step
        if left < held / 3 and held - left > 0.1 + 1 / math.sqrt(images):
            trained = (
                ""
                if training is None
                else f" and {training:.0%} of training images withstand the training attack"
            )
            return (
                f"under {norm}, {left:.0%} of validation images withstand {STEPS} attack steps, "
                f"while {reading.one_step:.0%} withstand one{trained}"
            )
    return None
