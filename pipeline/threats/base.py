"""What a threat is: the changes that an attacker may make to an image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pipeline.runtime.randomness import Randomness

Scale: TypeAlias = "float | Tensor"  # one for all images, or a column with one for each


@dataclass(frozen=True)
class Threat:
    """The images that are inside [0, 1] and within `budget` of a clean image.

    A subclass defines `size`, by which attacks are verified. With `project` and `steepest` it also
    has a geometry, so the `fast` suite can attack it and methods can train against it.

    In training, `radius_fraction` is a tensor, which a captured step takes as an input. The
    geometry must then not make the host wait for the device, as `.item()` would.
    """

    # These three are not inherited, because a subclass allows other images than its parent.
    norm: ClassVar[str]  # its name in results and logs; by default the class's, in lower case
    label: ClassVar[str]  # its heading in reports; by default the class's name
    autoattack_name: ClassVar[str | None]  # by default None, for a threat that AutoAttack lacks

    in_union: ClassVar[bool] = True  # whether it counts in the union and the average
    convex: ClassVar[bool] = True  # whether every blend of two allowed images is allowed
    sparse: ClassVar[bool] = False  # whether its budget is best spent on a few pixels
    whole_radius: ClassVar[bool] = False  # whether its radius is a count
    usual_radius: ClassVar[float] = 0  # on CIFAR-10; a radius far below it draws a warning

    radius: float
    radius_fraction: Tensor | None = None

    def __init_subclass__(cls) -> None:
        defaults = {"norm": cls.__name__.lower(), "label": cls.__name__, "autoattack_name": None}
        for name in defaults.keys() - vars(cls).keys():
            setattr(cls, name, defaults[name])

    @classmethod
    def diameter(cls, values: int) -> float:
        """The radius at which an image of so many values can become any other."""
        return math.inf

    @classmethod
    def has_geometry(cls) -> bool:
        return cls.project is not Threat.project and cls.steepest is not Threat.steepest

    @property
    def budget(self) -> Scale:
        return self.radius if self.radius_fraction is None else self.radius * self.radius_fraction

    def size(self, perturbation: Tensor) -> Tensor:
        """For each image, the smallest radius that allows this change."""
        raise NotImplementedError(f"{type(self).__name__} must define `size` or `distance`.")

    def distance(self, images: Tensor, attacked: Tensor) -> Tensor:
        """Override this in place of `size` where the distance depends on the images themselves."""
        return self.size(attacked - images)

    def project(self, images: Tensor, points: Tensor, scale: Scale = 1) -> Tensor:
        """The allowed images nearest to `points`, with the budget multiplied by `scale`."""
        raise NotImplementedError

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        """The allowed images that have the largest inner product with `gradient`."""
        raise NotImplementedError

    def random_start(self, images: Tensor, randomness: Randomness) -> Tensor:
        return self.project(images, images + randomness.normal_like(images))

    def single_step(self, images: Tensor, noise: Tensor, gradient: Tensor) -> Tensor:
        """One attack step, given the gradient at `images + noise`.

        The step starts from the clean images, because noise on every pixel is already far outside
        an ℓ1 or ℓ2 ball.
        """
        return self.steepest(images, gradient)

    def stride(self, points: Tensor, gradient: Tensor, length: Scale) -> Tensor:
        """The steepest move from `points` of `length` times the radius, not yet projected."""
        return points + length * (self.steepest(points, gradient) - points)

    def scaled(self, factor: float) -> Self:
        return replace(self, radius=self.radius * factor)

    def loaded(self) -> Self:
        """The threat with anything that it must download or read, such as a network."""
        return self

    def fitted(self, model: nn.Module, images: Tensor) -> Self:
        """The loaded threat, ready to evaluate this model on images like these."""
        return self.loaded()

    def settings(self) -> dict[str, Any]:
        """Plain data for the results. A network that measures distance is recorded by its name,
        as `network`, and by its hash, as `weights_sha256`."""
        return {}


def room(images: Tensor, direction: Tensor) -> Tensor:
    """How far each pixel can move along `direction` before it leaves [0, 1], one row an image."""
    sign = direction.sign()
    return (sign.clamp(min=0) - sign * images).flatten(1)


def moved(images: Tensor, direction: Tensor, distances: Tensor) -> Tensor:
    """The images with each pixel moved its distance along `direction`."""
    return (images + direction.sign() * distances.reshape(images.shape)).clamp(0, 1)
