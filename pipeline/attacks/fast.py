"""The `fast` suite: a cheap attack on every image, and a strong one for as long as it pays."""

import itertools
from functools import partial

import torch
from torch import Tensor

from pipeline.attacks.climbers import Annealed, FrankWolfe
from pipeline.attacks.gradient import Model
from pipeline.attacks.search import Search
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat

SMALLEST_WAVE = 8
MOST_TRIES = 16
# A climb's first scale and stride. Waves take them in turn, since each finds what the other misses.
# Under ℓ1 the best pixels are far from a good guess; under the other norms they are mostly near.
SPARSE_STYLES = ((3.5, 3), (8, 8))
DENSE_STYLES = ((1, 1), (1, 0.3), (2, 2))


def fast_attack(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int,
    *,
    first_steps: int,
    trials: int,
    reward: int,
) -> Tensor:
    """Frank–Wolfe on every pair of an image and a target, then annealed climbs on the near misses.

    The second round starts with one wave, and `trials` climbs for each image that the first left
    undecided. It earns `reward` more for each image that it breaks. So a smooth model costs
    little, and a rugged one gets what it needs.
    """
    search = Search(model, images, labels, batch_size)
    search.climb(search.all_pairs(), FrankWolfe(threat, first_steps))

    budget = SMALLEST_WAVE + trials * int((search.undecided.any(1) & ~search.broken).sum())
    styles = itertools.cycle(SPARSE_STYLES if threat.order == 1 else DENSE_STYLES)
    tries, spent = torch.zeros_like(search.shortfall()), 0
    while spent < budget:
        is_open = ~search.broken[:, None] & (tries < MOST_TRIES)
        order = _remoteness(search.shortfall(), tries)[is_open].argsort(stable=True)
        # A part of the budget at a time, so that each wave's results steer the next.
        wave = is_open.nonzero()[order[: max(SMALLEST_WAVE, (budget - spent) // 3)]]
        if not len(wave):
            break
        broken_before = int(search.broken.sum())
        search.climb(wave, Annealed(threat, Randomness(seed).fork(spent), *next(styles)))
        tries[wave[:, 0], wave[:, 1]] += 1
        spent += len(wave)
        budget += reward * (int(search.broken.sum()) - broken_before)
    return search.adversarials


def _remoteness(shortfall: Tensor, tries: Tensor) -> Tensor:
    """Lowest for a near miss, on a likely target, that has had few tries."""
    rank = torch.arange(shortfall.shape[1], device=shortfall.device)
    # The offset keeps the very nearest miss from taking every climb.
    return (shortfall + 0.15) ** 2 * (1 + tries) * (2 + rank)


fast_suite = partial(fast_attack, first_steps=20, trials=3, reward=18)
# For validation and curves. It keeps the second round, which alone finds the holes that
# single-step training leaves under ℓ1.
quick_attack = partial(fast_attack, first_steps=10, trials=0, reward=3)
