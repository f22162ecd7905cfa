"""An attack on a random model, whose logits and gradients it averages over several draws."""

from functools import partial

import torch
from torch import Tensor

from pipeline.attacks.apgd import apgd_attack
from pipeline.attacks.gradient import Model, losses_for, margin
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat

DRAWS = 8
STEPS = 20


def averaged_attack(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int,
    *,
    by_margin: bool,
) -> Tensor:
    """APGD on the mean logits. It takes all its steps, as the verdict comes from a new draw."""

    def mean_logits(points: Tensor) -> Tensor:
        # A call for each draw, since a model may draw once for its whole batch.
        return torch.stack([model(points) for _ in range(DRAWS)]).mean(0)

    # The graphs of all the draws are held at once, so they share one batch's memory.
    size, parts = max(batch_size // DRAWS, 1), []
    starts = threat.random_start(images, Randomness(seed))
    for clean, own, start in zip(
        *(each.split(size) for each in (images, labels, starts)), strict=True
    ):
        objective = partial(margin, labels=own) if by_margin else losses_for(own)
        parts.append(apgd_attack(mean_logits, clean, threat, objective, own, STEPS, start).points)
    return torch.cat(parts)
