"""ℓ∞: every pixel may move by the radius."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline.threats.base import Scale, Threat

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.runtime.randomness import Randomness


class Linf(Threat):
    label = "ℓ∞"
    autoattack_name = "Linf"

    @classmethod
    def diameter(cls, values: int) -> float:
        return 1

    def size(self, perturbation: Tensor) -> Tensor:
        return perturbation.flatten(1).abs().amax(1)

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
