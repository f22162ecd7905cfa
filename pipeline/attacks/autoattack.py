"""AutoAttack (Croce and Hein, 2020). This is the only module that imports the library."""

import itertools
import logging
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pipeline.attacks.gradient import Model, margin
from pipeline.threats import Threat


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
    # Not version="custom", which silently drops the stronger ℓ1 settings.
    library = _library(model, images, threat, seed, "standard")
    library.attacks_to_run = list(attacks)
    library.square.n_queries = square_queries or library.square.n_queries
    classes, targeted = _count_classes(model, images), library.apgd_targeted
    for attack in (targeted, library.fab):
        attack.n_target_classes = min(attack.n_target_classes, classes - 1)
    if classes < 4:
        # The targeted DLR loss is this margin over a spread that takes four logits.
        targeted.dlr_loss_targeted = lambda logits, y: margin(logits, y, targeted.y_target)
    if library.norm != "Linf":
        _fit_square_attack(library.square, model, *images.shape[2:])
    # The library crashes on channels-last images.
    with _own_generators(images):
        return library.run_standard_evaluation(images.contiguous(), labels, batch_size=batch_size)[
            0
        ]


def run_rand_version(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int,
    *,
    loss: str,
) -> Tensor:
    """One attack of the library's version for random models, on one batch.

    The library would judge the result by a new draw. That draw is left to the verifier, as a
    second one would give broken images another chance.
    """
    apgd = _library(model, images, threat, seed, "rand").apgd
    apgd.loss = loss
    if _count_classes(model, images) < 3:
        apgd.dlr_loss = margin  # The DLR loss is this margin over a spread that takes three logits.
    with _own_generators(images):
        return apgd.perturb(images.contiguous(), labels)


def _library(model: Model, images: Tensor, threat: Threat, seed: int, version: str) -> Any:
    from pyautoattack import AutoAttack

    norm, device = threat.autoattack_name, images.device
    library = AutoAttack(
        model, norm=norm, eps=threat.radius, seed=seed, version=version, device=device
    )
    # Its warnings are per batch and point to a file of its own; the evaluation has its own checks.
    library.logger.setLevel(logging.ERROR)
    return library


def _count_classes(model: Model, images: Tensor) -> int:
    with torch.no_grad():
        return model(images[:1]).shape[1]


def _own_generators(images: Tensor) -> AbstractContextManager[None]:
    """The library reseeds the global generators, which are put back afterwards."""
    return torch.random.fork_rng(devices=[images.device] if images.is_cuda else [])


def _fit_square_attack(square: Any, model: Model, height: int, width: int) -> None:
    """Let the library's Square attack run on images of any shape.

    Under ℓ2 and ℓ1 it starts from a grid of tiles, and crashes if the last ones overhang. It then
    gets the smallest canvas that holds the grid, of which the model sees only the image.
    """

    def holds_grid(rows: int, columns: int) -> bool:
        tile, offset = rows // 5, rows % 5 // 2
        return tile == 1 or (tile > 1 and min(rows % tile, columns % tile) >= offset)

    canvases = itertools.product(range(height, height + 5), range(width, width + 3))
    rows, columns = min((each for each in canvases if holds_grid(*each)), key=math.prod)
    if (rows, columns) == (height, width):
        return
    perturb, margins = square.perturb, (0, columns - width, 0, rows - height)

    def cropped(canvas: Tensor) -> Tensor:
        return canvas[..., :height, :width].contiguous()

    square.predict = lambda canvas: model(cropped(canvas))
    square.perturb = lambda images, labels: cropped(perturb(pad(images, margins), labels))
