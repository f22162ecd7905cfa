"""AutoAttack (Croce and Hein, 2020). This is the only module that imports the library."""

import logging
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, margin
from pipeline.threats import Threat

_NORMS = {"linf": "Linf", "l2": "L2", "l1": "L1"}


def run_autoattack(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int,
    *,
    attacks: Sequence[str],
    square_queries: int | None = None,
) -> Tensor:
    """Each image as the first attack that broke it left it, or else unchanged."""
    from pyautoattack import AutoAttack

    # Not version="custom", which silently drops the stronger ℓ1 settings.
    library = AutoAttack(
        model,
        norm=_NORMS[threat.norm],
        eps=threat.radius,
        seed=seed,
        version="standard",
        device=images.device,
    )
    library.attacks_to_run = list(attacks)
    library.square.n_queries = square_queries or library.square.n_queries
    # Its warnings are per batch and point to a file of its own; evaluation/guards.py has ours.
    library.logger.setLevel(logging.ERROR)

    with torch.no_grad():
        classes = model(images[:1]).shape[1]
    targeted = library.apgd_targeted
    for attack in (targeted, library.fab):
        attack.n_target_classes = min(attack.n_target_classes, classes - 1)
    if classes < 4:
        # The targeted DLR loss is this margin over a spread that takes four logits.
        targeted.dlr_loss_targeted = lambda logits, y: margin(logits, y, targeted.y_target)

    # The library reseeds the global generators, and crashes on channels-last images.
    with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
        attacked, _ = library.run_standard_evaluation(
            images.contiguous(), labels, batch_size=batch_size
        )
    return attacked


standard_suite = partial(run_autoattack, attacks=("apgd-ce", "apgd-t", "fab-t", "square"))
apgd_suite = partial(run_autoattack, attacks=("apgd-ce", "apgd-t"))
