"""ℓ1: a budget of change, which is best spent on a few pixels."""

import torch
from torch import Tensor

from pipeline.runtime.randomness import Randomness
from pipeline.threats.base import Scale, Threat, moved, room

_BISECTIONS = 26


class L1(Threat):
    norm = "l1"
    order = 1

    def project(self, images: Tensor, points: Tensor, scale: Scale = 1) -> Tensor:
        """Shorten every pixel's move by the least amount that brings the total within budget."""
        direction, radius = points - images, self.budget * scale
        limit, wanted = room(images, direction), direction.flatten(1).abs()

        def moves(cut: Tensor) -> Tensor:
            return torch.minimum((wanted - cut).clamp_(min=0), limit)

        high = wanted.amax(1, keepdim=True)
        low = torch.zeros_like(high)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            over = moves(middle).sum(1, keepdim=True) > radius
            low, high = torch.where(over, middle, low), torch.where(over, high, middle)
        return moved(images, direction, moves(high))

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        """The paper's Equation 5: saturate pixels in order of |gradient| until the budget ends."""
        limit = room(images, gradient)
        order = self._largest_first(gradient.flatten(1).abs(), limit)
        ranked = limit.gather(1, order)
        left = (self.budget - (ranked.cumsum(1) - ranked)).clamp(min=0)
        distances = torch.zeros_like(limit).scatter(1, order, torch.minimum(ranked, left))
        return moved(images, gradient, distances)

    def random_start(self, images: Tensor, randomness: Randomness) -> Tensor:
        return self.project(images, images + randomness.normal_like(images))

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
