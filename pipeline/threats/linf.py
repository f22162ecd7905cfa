"""ℓ∞: every pixel may move by the radius."""

import math

from torch import Tensor

from pipeline.runtime.randomness import Randomness
from pipeline.threats.base import Scale, Threat


class Linf(Threat):
    norm = "linf"
    order = math.inf

    def project(self, images: Tensor, points: Tensor, scale: Scale = 1) -> Tensor:
        radius, clean = self.budget * scale, images.flatten(1)
        return (
            points.flatten(1).clamp(clean - radius, clean + radius).clamp(0, 1).view(images.shape)
        )

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        return (images + self.budget * gradient.sign()).clamp(0, 1)

    def random_start(self, images: Tensor, randomness: Randomness) -> Tensor:
        return (images + self.budget * randomness.uniform_like(images)).clamp(0, 1)

    def stride(self, points: Tensor, gradient: Tensor, length: Scale) -> Tensor:
        return points + length * self.budget * gradient.sign()

    def single_step(self, images: Tensor, noise: Tensor, gradient: Tensor) -> Tensor:
        return self.project(images, images + noise + self.budget * gradient.sign())
