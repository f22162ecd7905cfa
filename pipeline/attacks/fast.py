"""The `fast` suite: a cheap attack on every image, and stronger ones for as long as they pay.

docs/fast.md explains the design, and says on which models the constants were chosen.
"""

from functools import partial

import torch
from torch import Tensor

from pipeline.attacks.batches import in_batches
from pipeline.attacks.budget import Budget
from pipeline.attacks.gradient import Model
from pipeline.attacks.search import Search
from pipeline.attacks.slopes import Slopes
from pipeline.attacks.step_rules import Annealed, FrankWolfe, RandomSearch, StepRule, Style
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat

OPENING = FrankWolfe(5)
POLISH = Annealed(12, (Style(0.7, momentum=0.5, resumes=True),), refines=True)

# The restarts of a pair take the styles in turn, since each finds images that the others miss.
DENSE: tuple[Style, ...] = (
    Style(3, noise=0.7, momentum=0.6),
    Style(5, scale=1.5),
    Style(20, scale=4),
    Style(1, noise=0.3, momentum=0.5, resumes=True),
)
SPARSE: tuple[Style, ...] = (
    Style(4, scale=3, noise=0.05),
    Style(12, scale=3, noise=0.05, momentum=0.6),
    Style(8, scale=8),
    Style(3, scale=1.5, noise=0.03, momentum=0.5, resumes=True),
    Style(3, scale=3, noise=0.1),
    Style(5, noise=0.05, momentum=0.5, resumes=True),
)
DENSE_SMOOTHED = (
    Style(3, noise=1.4, momentum=0.8, confined=True),
    Style(3, noise=1, momentum=0.8, confined=True, targeted=False),
    Style(6, noise=2, momentum=0.8, confined=True),
    Style(1, noise=0.5, momentum=0.8, confined=True, resumes=True),
)
SPARSE_SMOOTHED = (
    Style(4, scale=2, noise=0.3, momentum=0.8, targeted=False),
    Style(4, noise=0.5, momentum=0.9),
)


@torch.no_grad()
def fast_attack(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int,
    *,
    effort: float = 1,
) -> Tensor:
    """For each image, the allowed point with the highest margin that was found.

    Frank–Wolfe breaks the easy images. Then several step rules compete for the near misses, a round
    at a time, and each goes on for as long as its finds pay for it. `effort` scales what they may
    spend before they have found anything.
    """
    search, randomness = Search(model, images, labels, threat, batch_size), Randomness(seed)
    is_first = torch.arange(search.targets.shape[1], device=images.device) == 0
    _sweep(search, OPENING, is_first & (search.shortfall() < 0.5), randomness.fork("first"))
    _sweep(search, OPENING, ~is_first & (search.shortfall() < 0.15), randomness.fork("others"))
    _sweep(search, POLISH, search.nearest() & (search.shortfall() < 0.1), randomness.fork("polish"))
    if search.broken.all():
        return search.points

    error = _gradient_error(model, images[~search.broken][:8], threat, batch_size)
    # Where the model is flat, a zero gradient predicts it perfectly, and is no guide at all.
    budgets = _budgets(threat, max(error, search.flatness()), search.has_other_classes)
    survivors = search.survivors()
    while True:
        widths = [budget.width(search, survivors, effort) for budget in budgets]
        if not any(widths):
            break
        number = max(range(len(budgets)), key=lambda at: (widths[at] > 0, budgets[at].promise()))
        budget = budgets[number]
        budget.spend(search, widths[number], randomness.fork(number, budget.spent))
    _sweep(search, POLISH, search.nearest() & (search.shortfall() < 0.03), randomness.fork("last"))
    return search.points


# For validation and curves.
quick_attack = partial(fast_attack, effort=0.3)


def _budgets(threat: Threat, error: float, has_other_classes: bool) -> list[Budget]:
    """The worse the gradient predicts the model, the more goes to rules that trust it less."""
    styles, smoothed = (SPARSE, SPARSE_SMOOTHED) if threat.sparse else (DENSE, DENSE_SMOOTHED)
    if has_other_classes:  # Only an untargeted restart can reach those.
        styles = tuple(style._replace(targeted=at % 2 == 0) for at, style in enumerate(styles))
    # Restarts pay best where the gradient is rough but still of use.
    rugged = 1 + 6 * max(0, min(error, 0.4 - error))
    # Under a sparse threat, a few saturated pixels can do what no gradient near the image shows.
    allowance, misleading = rugged * (0.8 if threat.sparse else 0.2), min(error, 0.6) ** 3
    return [
        Budget(Annealed(20, styles), allowance, rugged, limit=16, least=8, focus=1),
        Budget(Annealed(48, styles), allowance / 4, rugged / 2, limit=8, least=2),
        Budget(Annealed(64, smoothed), 10 * misleading, rugged**2 + 35 * misleading, limit=24),
        Budget(
            RandomSearch(32, refines=True), 0.01 + 40 * error**6, 1 + 40 * error**3, 160, least=2
        ),
    ]


def _gradient_error(model: Model, images: Tensor, threat: Threat, batch_size: int) -> float:
    """From 0 to 1, how badly the gradient predicts moves of nearly the threat's length."""
    images = images[next(in_batches(torch.arange(len(images), device=images.device), batch_size))]
    move = threat.steepest(images, Randomness(0).normal_like(images)) - images
    step = 0.7 * float(move.square().mean().sqrt())
    return min(float(Slopes(model, images, batch_size).errors(step).median()), 1)


def _sweep(search: Search, rule: StepRule, is_wanted: Tensor, randomness: Randomness) -> None:
    """One restart for each of the wanted pairs whose image survives."""
    pairs = (is_wanted & ~search.broken[:, None]).nonzero()
    spare = search.batch_size // 4 if search.is_large else 0
    for number, batch in enumerate(in_batches(pairs, search.batch_size, spare)):
        search.run(rule, batch, torch.zeros_like(batch[:, 0]), randomness.fork(number))
