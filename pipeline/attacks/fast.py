"""The `fast` suite: a cheap attack on every image, and a strong one for as long as it pays."""

import itertools
import math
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
# A climb's first scale, first stride and shrinking steps. Waves take them in turn, since each
# finds images that the others miss.
SPARSE_STYLES = ((3.5, 2, 14), (8, 8, 14), (3.5, 2, 14), (3.5, 6, 14))
DENSE_STYLES = ((6, 20, 28), (1.5, 6, 28), (1, 1, 1))
# Where the first round seldom converged, the loss is too sharp for long strides.
SHARP_STYLES = ((1, 1, 1), (1, 0.3, 1), (1.5, 1, 14))
SHARP_SHARE = 0.15


def fast_attack(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int,
    *,
    first_steps: int,
    effort: float,
) -> Tensor:
    """Frank–Wolfe on every pair of an image and a target, then annealed climbs on the near misses.

    The second round's budget follows what is seen: how many images the first left in doubt, and how
    many the second has broken since. So a smooth model costs little, and a rugged one gets more.
    """
    search = Search(model, images, labels, batch_size)
    search.climb(search.all_pairs(), FrankWolfe(threat, first_steps))

    # Under ℓ1 a few saturated pixels can do what no gradient near the clean image shows, so every
    # survivor is in doubt.
    sparse, standing = threat.order == 1, ~search.broken
    survivors, undecided = int(standing.sum()), int((search.undecided.any(1) & standing).sum())
    doubt = 3 * undecided + sparse * survivors
    dense_styles = SHARP_STYLES if undecided > SHARP_SHARE * survivors else DENSE_STYLES
    tries, spent = torch.zeros_like(search.shortfall()), 0
    for style in itertools.cycle(SPARSE_STYLES if sparse else dense_styles):
        # By the square root, as the first few finds say the most about what else is there.
        finds = int((search.broken & standing).sum())
        earned = 2 * SMALLEST_WAVE + doubt + 6 * math.sqrt(finds * len(images))
        left = math.ceil(effort * earned) - spent
        is_open = ~search.broken[:, None] & (tries < MOST_TRIES)
        if left <= 0 or not is_open.any():
            break
        order = _remoteness(search.shortfall(), tries)[is_open].argsort(stable=True)
        # A part of the budget at a time, so that each wave's results steer the next.
        wave = is_open.nonzero()[order[: max(SMALLEST_WAVE, left // 4)]]
        search.climb(wave, Annealed(threat, Randomness(seed).fork(spent), *style))
        tries[wave[:, 0], wave[:, 1]] += 1
        spent += len(wave)
    return search.adversarials


def _remoteness(shortfall: Tensor, tries: Tensor) -> Tensor:
    """Lowest for a near miss, on its image's best target, that has had few tries."""
    behind_best = shortfall - shortfall.amin(1, keepdim=True)
    return (shortfall + 0.2) / (1.05 - shortfall) * (1 + tries) * (1 + 4 * behind_best)


fast_suite = partial(fast_attack, first_steps=20, effort=1)
# For validation and curves. It keeps the second round, which alone finds the holes that
# single-step training leaves under ℓ1.
quick_attack = partial(fast_attack, first_steps=10, effort=0.15)
