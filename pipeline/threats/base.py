"""What every threat can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from pipeline.runtime.randomness import Randomness

Scale = float | Tensor  # one for all images, or a column with one for each


@dataclass(frozen=True)
class Threat(ABC):
    """The images within `budget` of a clean one and inside [0, 1]. Each method returns such.

    In training, the curriculum's `radius_fraction` is a tensor, so that a compiled step takes
    it as an input. Such a threat never makes the host wait for the device.
    """

    norm: ClassVar[str]
    order: ClassVar[float]

    radius: float
    radius_fraction: Tensor | None = None

    @property
    def budget(self) -> Scale:
        return self.radius if self.radius_fraction is None else self.radius * self.radius_fraction

    @abstractmethod
    def project(self, images: Tensor, points: Tensor, scale: Scale = 1) -> Tensor:
        """The allowed images nearest to `points`, with the radius multiplied by `scale`."""

    @abstractmethod
    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        """The allowed images with the largest inner product with `gradient`."""

    @abstractmethod
    def random_start(self, images: Tensor, randomness: Randomness) -> Tensor: ...

    def single_step(self, images: Tensor, noise: Tensor, gradient: Tensor) -> Tensor:
        """One step, given the gradient at `images + noise`.

        The step starts from the clean images: noise on every pixel is already far outside an ℓ1
        or ℓ2 ball.
        """
        return self.steepest(images, gradient)

    def stride(self, points: Tensor, gradient: Tensor, length: Scale) -> Tensor:
        """The steepest move from `points` of `length` times the radius, not yet projected."""
        return points + length * (self.steepest(points, gradient) - points)

    def size(self, perturbation: Tensor) -> Tensor:
        return torch.linalg.vector_norm(perturbation.flatten(1), self.order, dim=1)

    def scaled(self, factor: float) -> Self:
        return replace(self, radius=self.radius * factor)


def room(images: Tensor, direction: Tensor) -> Tensor:
    """How far each pixel can move along `direction` before it leaves [0, 1], one row an image."""
    sign = direction.sign()
    return (sign.clamp(min=0) - sign * images).flatten(1)


def moved(images: Tensor, direction: Tensor, distances: Tensor) -> Tensor:
    """The images with each pixel moved its distance along `direction`."""
    return (images + direction.sign() * distances.reshape(images.shape)).clamp(0, 1)
