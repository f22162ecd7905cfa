"""ℓ2: the Euclidean ball."""

import math

import torch
from torch import Tensor

from pipeline.runtime.randomness import Randomness
from pipeline.threats.base import Scale, Threat, moved, room

_TINY = torch.finfo(torch.float32).tiny
_ROUNDS = 4


class L2(Threat):
    norm = "l2"
    order = 2

    def project(self, images: Tensor, points: Tensor, scale: Scale = 1) -> Tensor:
        return _stretch(images, points - images, self.budget * scale, at_most=1)

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        return _stretch(images, unit_length(gradient), self.budget, at_most=math.inf)

    def stride(self, points: Tensor, gradient: Tensor, length: Scale) -> Tensor:
        return points + length * self.budget * unit_length(gradient)

    def random_start(self, images: Tensor, randomness: Randomness) -> Tensor:
        return self.steepest(images, randomness.normal_like(images))


def unit_length(directions: Tensor) -> Tensor:
    """Each image scaled to an ℓ2 norm of 1, or left at zero."""
    # By its largest value first, or the squares of a small or large gradient leave float32's range.
    scaled = directions / directions.abs().amax((1, 2, 3), keepdim=True).clamp(min=_TINY)
    return scaled / torch.linalg.vector_norm(scaled, dim=(1, 2, 3), keepdim=True).clamp(min=1)


def _stretch(images: Tensor, direction: Tensor, radius: Scale, at_most: float) -> Tensor:
    """Move along `direction`, clipped to [0, 1], until the radius is spent.

    Each round gives what the clipped pixels leave unspent to the others. The stretch only
    grows towards the answer, so the result is inside the ball after any number of rounds.
    """
    limit, speed = room(images, direction), direction.flatten(1).abs()
    stretch = torch.zeros_like(speed[:, :1])
    for _ in range(_ROUNDS):
        free = (limit - stretch * speed).sign().clamp(min=0)
        left = radius**2 - ((1 - free) * limit).square().sum(1, keepdim=True)
        weight = (free * speed).square().sum(1, keepdim=True)
        fills_ball = left.clamp(min=0).sqrt() / weight.clamp(min=_TINY).sqrt()
        stretch = torch.maximum(stretch, fills_ball.clamp(max=at_most))
    return moved(images, direction, torch.minimum(stretch * speed, limit))
