"""The `fast` suite: a cheap attack on every image, and a strong one for as long as it pays."""

import itertools
import math
from functools import partial

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model
from pipeline.attacks.search import Search
from pipeline.attacks.step_rules import Annealed, FrankWolfe
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat

SMALLEST_ROUND = 8
MOST_TRIES = 16
# A restart's first scale, first stride and shrinking steps. Rounds take them in turn, since each
# finds images that the others miss.
SPARSE_STYLES = ((3.5, 2, 14), (8, 8, 14), (3.5, 2, 14), (3.5, 6, 14))
DENSE_STYLES = ((6, 20, 28), (1.5, 6, 28), (1, 1, 1))
# Where the first phase seldom converged, the loss is too sharp for long strides.
SHARP_STYLES = ((1, 1, 1), (1, 0.3, 1), (1.5, 1, 14))
SHARP_PROPORTION = 0.15


def fast_attack(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int,
    *,
    first_steps: int = 20,
    effort: float = 1,
) -> Tensor:
    """Frank–Wolfe on every pair of an image and a target, then annealed restarts on near misses.

    The second phase's budget grows with the images that the first left in doubt, and with those
    that the second has broken so far. A smooth model thus costs little, and a rugged one gets more.
    """
    search = Search(model, images, labels, batch_size)
    # Frank–Wolfe's later steps blend allowed images, which leaves a set that is not convex.
    search.run(search.all_pairs(), FrankWolfe(threat, first_steps if threat.convex else 1))

    # Under ℓ1 a few saturated pixels can do what no gradient near the clean image shows, so every
    # survivor is in doubt.
    sparse, survived = threat.sparse, ~search.broken
    survivors, undecided = int(survived.sum()), int((search.undecided.any(1) & survived).sum())
    doubt = 3 * undecided + sparse * survivors
    dense_styles = SHARP_STYLES if undecided > SHARP_PROPORTION * survivors else DENSE_STYLES
    tries, spent = torch.zeros_like(search.shortfall()), 0
    for style in itertools.cycle(SPARSE_STYLES if sparse else dense_styles):
        # By the square root, as the first few finds say the most about what else is there.
        finds = int((search.broken & survived).sum())
        earned = 2 * SMALLEST_ROUND + doubt + 6 * math.sqrt(finds * len(images))
        left = math.ceil(effort * earned) - spent
        is_open = ~search.broken[:, None] & (tries < MOST_TRIES)
        if left <= 0 or not is_open.any():
            break
        order = _remoteness(search.shortfall(), tries)[is_open].argsort(stable=True)
        # A part of the budget at a time, so that each round's results steer the next.
        pairs = is_open.nonzero()[order[: max(SMALLEST_ROUND, left // 4)]]
        search.run(pairs, Annealed(threat, Randomness(seed).fork(spent), *style))
        tries[pairs[:, 0], pairs[:, 1]] += 1
        spent += len(pairs)
    return search.adversarials


def _remoteness(shortfall: Tensor, tries: Tensor) -> Tensor:
    """Lowest for a near miss, on its image's best target, that has had few tries."""
    behind_best = shortfall - shortfall.amin(1, keepdim=True)
    return (shortfall + 0.2) / (1.05 - shortfall) * (1 + tries) * (1 + 4 * behind_best)


# A shorter form for validation and curves. It keeps the second phase, which alone finds the
# holes that single-step training leaves under ℓ1.
quick_attack = partial(fast_attack, first_steps=10, effort=0.15)
