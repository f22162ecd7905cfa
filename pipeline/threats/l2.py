"""ℓ2: the Euclidean ball."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pipeline.threats.base import Scale, Threat, moved, room

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.runtime.randomness import Randomness

_TINY = 2.0**-126  # the smallest normal float32
_ROUNDS = 4


class L2(Threat):
    label = "ℓ2"
    autoattack_name = "L2"
    usual_radius = 0.5

    @classmethod
    def diameter(cls, values: int) -> float:
        return math.sqrt(values)

    def size(self, perturbation: Tensor) -> Tensor:
        return perturbation.flatten(1).norm(dim=1)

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
    return scaled / scaled.norm(2, dim=(1, 2, 3), keepdim=True).clamp(min=1)


def _stretch(images: Tensor, direction: Tensor, radius: Scale, at_most: float) -> Tensor:
    """Move along `direction`, clipped to [0, 1], until the radius is spent.

    Each round gives what the clipped pixels leave unspent to the others. The stretch only
    grows towards the answer, so the result is inside the ball after any number of rounds.
    """
    limit, speed = room(images, direction), direction.flatten(1).abs()
    stretch = speed.new_zeros(len(speed), 1)
    for _ in range(_ROUNDS):
        free = (limit - stretch * speed).sign().clamp(min=0)
        left = radius**2 - ((1 - free) * limit).square().sum(1, keepdim=True)
        weight = (free * speed).square().sum(1, keepdim=True)
        fills_ball = left.clamp(min=0).sqrt() / weight.clamp(min=_TINY).sqrt()
        stretch = stretch.maximum(fills_ball.clamp(max=at_most))
    return moved(images, direction, (stretch * speed).minimum(limit))
