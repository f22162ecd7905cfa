"""A threat and an attack of one's own. Either also works with the built-in kinds of the other.

    ncat-pipeline evaluate runs/small --images 500 --suite examples/own_attack.py:Momentum \
        --threat linf=8/255 --threat examples/own_attack.py:Frame=0.1
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pipeline import Suite, Threat, input_gradient, margin

Model = Callable[[Tensor], Tensor]


class Frame(Threat):
    """Only the two outermost rows and columns may change, each value by up to the radius."""

    in_union = False  # It gets a column of its own, and leaves the union as papers report it.

    def size(self, perturbation: Tensor) -> Tensor:
        """The verifier checks every attack by this, so a change inside the frame is infinite."""
        is_inside = perturbation[..., 2:-2, 2:-2].flatten(1).any(1)
        return perturbation.flatten(1).abs().amax(1).masked_fill(is_inside, torch.inf)

    def project(self, images: Tensor, points: Tensor, scale: float | Tensor = 1) -> Tensor:
        limit = self.budget * scale  # a number, or a column with one for each image
        change = (points - images).flatten(1).clamp(min=-limit).clamp(max=limit).view_as(images)
        change[..., 2:-2, 2:-2] = 0
        return (images + change).clamp(0, 1)

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        return self.project(images, images + gradient.sign())


class Momentum(Suite):
    """Twenty steps up the margin, along a running sum of gradients (after Dong et al., 2018)."""

    def attack(
        self,
        model: Model,
        images: Tensor,
        labels: Tensor,
        threat: Threat,
        seed: int,
        batch_size: int,
    ) -> Tensor:
        batches = zip(images.split(batch_size), labels.split(batch_size), strict=True)
        return torch.cat([self.attack_batch(model, some, own, threat) for some, own in batches])

    def attack_batch(
        self, model: Model, images: Tensor, labels: Tensor, threat: Threat, steps: int = 20
    ) -> Tensor:
        points, velocity = images, torch.zeros_like(images)
        for _ in range(steps):
            _, gradient = input_gradient(model, points, lambda logits: margin(logits, labels))
            velocity += gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-12)
            points = threat.project(images, threat.stride(points, velocity, 2.5 / steps))
        return points
