"""ℓ0: a number of pixels may take any colour."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline.threats.base import Scale, Threat

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.runtime.randomness import Randomness


class L0(Threat):
    """The radius counts places in the image. All the channels of one place are one pixel."""

    label = "ℓ0"
    in_union = False
    convex = False
    sparse = True
    whole_radius = True

    @classmethod
    def diameter(cls, values: int) -> float:
        return values

    def size(self, perturbation: Tensor) -> Tensor:
        return perturbation.any(1).flatten(1).sum(1).float()

    def project(self, images: Tensor, points: Tensor, scale: Scale = 1) -> Tensor:
        clipped = points.clamp(0, 1)
        nearer = (points - images).square() - (points - clipped).square()
        return _best_pixels(images, clipped, nearer, self.budget * scale)

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        saturated = (images + gradient.sign()).clamp(0, 1)
        return _best_pixels(images, saturated, (saturated - images) * gradient, self.budget)

    def random_start(self, images: Tensor, randomness: Randomness) -> Tensor:
        return self.steepest(images, randomness.normal_like(images))


def _best_pixels(images: Tensor, changed: Tensor, gains: Tensor, count: Scale) -> Tensor:
    """The images, with the `count` pixels that gain most taken from `changed`."""
    order = gains.sum(1).flatten(1).argsort(descending=True, stable=True)
    places = order.new_ones(order.shape).cumsum(1)
    is_taken = order.scatter(1, order, places) <= count
    return changed.where(is_taken.view(len(images), 1, *images.shape[2:]), images)
