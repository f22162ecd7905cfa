"""The verdict on an attack. It takes from a threat only its name and radius, and no code."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.attacks.gradient import Attack, Model
from pipeline.attacks.perceptual import Perception, ppgd
from pipeline.errors import PipelineError
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat

_ORDERS = {"linf": math.inf, "l2": 2, "l1": 1}
# Rounding can leave an image just outside its ball. To drop it would overstate robustness.
RELATIVE_TOLERANCE = 1e-4
PIXEL_TOLERANCE = 2**-22  # two float32 steps at 1, on every pixel
PERCEPTUAL_TOLERANCE = 1e-3  # features round differently in a batch of another size


def is_right(model: Model, images: Tensor, labels: Tensor, batch_size: int) -> Tensor:
    """Whether the label has the highest logit. An output that is not finite is wrong."""
    if not len(images):
        return torch.zeros_like(labels, dtype=torch.bool)
    with torch.no_grad():
        logits = torch.cat([model(batch) for batch in images.split(batch_size)])
    return (logits.argmax(1) == labels) & logits.isfinite().all(1)


def check_allowed(images: Tensor, attacked: Tensor, norm: str, radius: float) -> None:
    """Stop unless every attacked image is inside its ball and inside [0, 1]."""
    order, change = _ORDERS[norm], (attacked.double() - images.double()).flatten(1)
    limit = radius * (1 + RELATIVE_TOLERANCE) + PIXEL_TOLERANCE * change.shape[1] ** (1 / order)
    sizes = torch.linalg.vector_norm(change, order, dim=1)
    in_range = (attacked >= -PIXEL_TOLERANCE) & (attacked <= 1 + PIXEL_TOLERANCE)
    if not ((sizes <= limit).all() and in_range.all()):
        raise PipelineError(
            f"An attack left its {norm} ball of radius {radius:g} or [0, 1]: it moved an image by "
            f"{sizes.max():g}, with pixels from {attacked.min():g} to {attacked.max():g}. "
            "This is a bug, and no verdict was kept; please report it."
        )


def check_perceptually_allowed(
    maps: Callable[[Tensor], list[Tensor]], images: Tensor, attacked: Tensor, bound: float
) -> None:
    """Stop unless every attacked image is within `bound` by these feature maps, and in [0, 1]."""
    check_allowed(images, attacked, "linf", 1)
    squares = torch.zeros(len(images), dtype=torch.float64, device=images.device)
    with torch.no_grad():
        for pair in zip(maps(images), maps(attacked), strict=True):
            before, after = (
                each / each.norm(dim=1, keepdim=True).clamp(min=1e-10) for each in pair
            )
            squares += (after - before).square().sum(1).double().mean((1, 2))
    if not (squares.sqrt() <= bound * (1 + PERCEPTUAL_TOLERANCE)).all():
        raise PipelineError(
            f"PPGD left its bound of {bound:g}: it moved an image by {squares.max().sqrt():g}. "
            "This is a bug, and no verdict was kept; please report it."
        )


@dataclass(frozen=True)
class Verifier:
    """A model and the images that it is tried on."""

    model: Model
    images: Tensor
    labels: Tensor
    batch_size: int

    def clean(self) -> Tensor:
        return is_right(self.model, self.images, self.labels, self.batch_size)

    def attack(
        self, attack: Attack, threat: Threat, standing: Tensor, seed: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Attack the `standing` images. Returns which still stand, and every image as it ended."""

        def checked(images: Tensor, labels: Tensor) -> Tensor:
            # Copies, so that no attack can move the images that it is judged against.
            attacked = attack(
                self.model, images.clone(), labels.clone(), threat, seed, self.batch_size
            )
            check_allowed(images, attacked, threat.norm, threat.radius)
            return attacked

        return self._judge(checked, standing)

    def attack_perceptually(
        self, perception: Perception, bound: float, standing: Tensor, seed: int
    ) -> tuple[Tensor, Tensor]:
        def checked(images: Tensor, labels: Tensor) -> Tensor:
            parts = []
            for start in range(0, len(images), self.batch_size):
                rows = slice(start, start + self.batch_size)
                batch = images[rows].clone(), labels[rows].clone()
                parts.append(ppgd(perception, *batch, bound, Randomness(seed).fork(start)))
                check_perceptually_allowed(perception.maps, images[rows], parts[-1], bound)
            return torch.cat(parts)

        return self._judge(checked, standing)

    def _judge(
        self, attack: Callable[[Tensor, Tensor], Tensor], standing: Tensor
    ) -> tuple[Tensor, Tensor]:
        right, ended = standing.clone(), self.images.clone()
        if standing.any():
            ended[standing] = attack(self.images[standing], self.labels[standing])
            changed = (ended != self.images).flatten(1).any(1)
            right[changed] = is_right(
                self.model, ended[changed], self.labels[changed], self.batch_size
            )
        return right, ended
