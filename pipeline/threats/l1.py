"""ℓ1: a budget of change, which is best spent on a few pixels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline.threats.base import Scale, Threat, moved, room

if TYPE_CHECKING:
    from torch import Tensor

_BISECTIONS = 26


class L1(Threat):
    label = "ℓ1"
    autoattack_name = "L1"
    sparse = True
    usual_radius = 12

    @classmethod
    def diameter(cls, values: int) -> float:
        return values

    def size(self, perturbation: Tensor) -> Tensor:
        return perturbation.flatten(1).abs().sum(1)

    def project(self, images: Tensor, points: Tensor, scale: Scale = 1) -> Tensor:
        """Shorten every pixel's move by the least amount that brings the total within budget."""
        direction, radius = points - images, self.budget * scale
        limit, wanted = room(images, direction), direction.flatten(1).abs()
        zero = limit.new_zeros(())

        def moves(cut: Tensor) -> Tensor:
            return (wanted - cut).clamp_(zero, limit)

        high = wanted.amax(1, keepdim=True)
        low = high.new_zeros(high.shape)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            over = moves(middle).sum(1, keepdim=True) > radius
            low, high = middle.where(over, low), high.where(over, middle)
        return moved(images, direction, moves(high))

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        """The paper's Equation 5: saturate pixels in order of |gradient| until the budget ends."""
        limit = room(images, gradient)
        order = self._largest_first(gradient.flatten(1).abs(), limit)
        ranked = limit.gather(1, order)
        left = (self.budget - (ranked.cumsum(1) - ranked)).clamp(min=0)
        distances = limit.new_zeros(limit.shape).scatter(1, order, ranked.minimum(left))
        return moved(images, gradient, distances)

    def _largest_first(self, magnitude: Tensor, limit: Tensor) -> Tensor:
        """Pixels by falling magnitude: at least as many as the budget reaches."""
        pixels, magnitude = magnitude.shape[1], magnitude * limit.sign()
        # Enough unless these pixels have, on average, under 1/16 of the range to move in.
        count = min(16 * int(self.radius) + 64, pixels)
        while True:
            order = magnitude.topk(count).indices
            # Training does not wait to check. At worst, it leaves some of the budget unspent.
            if self.radius_fraction is not None or count == pixels:
                return order
            if (limit.gather(1, order).sum(1) >= self.radius).all():
                return order
            count = min(4 * count, pixels)
