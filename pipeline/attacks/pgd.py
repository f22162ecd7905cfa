"""Projected gradient ascent of any objective, in one norm or in several at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, Objective, input_gradient, worst_of
from pipeline.threats import Threat

# In radii, over all the steps: enough to cross the ball from any start.
_PATH_LENGTH = 2.5
# MSD's least step. An image changes norm only when one step repays the projection.
_MSD_STRIDE = 0.1


def pgd_attack(
    model: Model, images: Tensor, threat: Threat, objective: Objective, start: Tensor, steps: int
) -> Tensor:
    """PGD (Madry et al., 2018), from `start`. Each step takes two passes."""
    points = start
    for _ in range(steps):
        _, gradient = input_gradient(model, points, objective)
        points = _step(threat, images, points, gradient, _PATH_LENGTH / steps)
    return points


def msd_attack(
    model: Model,
    images: Tensor,
    threats: Sequence[Threat],
    objective: Objective,
    steps: int,
) -> Tensor:
    """MSD (Maini, Wong and Kolter, 2020): try a step in each norm, and keep each image's worst."""
    points = images
    length = max(_PATH_LENGTH / steps, _MSD_STRIDE)
    for _ in range(steps):
        _, gradient = input_gradient(model, points, objective)
        tries = [_step(threat, images, points, gradient, length) for threat in threats]
        with torch.no_grad():
            points = worst_of(tries, [objective(model(each)) for each in tries])
    return points


def _step(
    threat: Threat, images: Tensor, points: Tensor, gradient: Tensor, length: float
) -> Tensor:
    return threat.project(images, threat.stride(points, gradient, length))
