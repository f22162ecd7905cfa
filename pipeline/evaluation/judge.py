"""The verdict on an attack. It takes from a threat only its name and radius, and no code."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.attacks.gradient import Attack, Model
from pipeline.errors import PipelineError
from pipeline.threats import Threat

_ORDERS = {"linf": math.inf, "l2": 2, "l1": 1}
# Rounding can leave an image just outside its ball. To drop it would overstate robustness.
RELATIVE_TOLERANCE = 1e-4
PIXEL_TOLERANCE = 2**-22  # two float32 steps at 1, on every pixel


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


def survives(
    model: Model,
    images: Tensor,
    labels: Tensor,
    attacked: Tensor,
    threat: Threat,
    batch_size: int,
) -> Tensor:
    """For images that are right when clean, whether each is still right as the attack left it."""
    check_allowed(images, attacked, threat.norm, threat.radius)
    changed = (attacked != images).flatten(1).any(1)
    right = torch.ones_like(changed)
    right[changed] = is_right(model, attacked[changed], labels[changed], batch_size)
    return right


@dataclass(frozen=True)
class Trial:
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
        right, ended = standing.clone(), self.images.clone()
        if standing.any():
            images, labels = self.images[standing], self.labels[standing]
            # Copies, so that no attack can move the images that it is judged against.
            attacked = attack(
                self.model, images.clone(), labels.clone(), threat, seed, self.batch_size
            )
            right[standing] = survives(
                self.model, images, labels, attacked, threat, self.batch_size
            )
            ended[standing] = attacked
        return right, ended
