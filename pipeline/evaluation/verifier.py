"""The verdict on an attack, by code that no attack shares."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.attacks.gradient import Attack, Model
from pipeline.errors import PipelineError
from pipeline.threats import Threat

# The built-in norms are measured here, so that a bug in a threat cannot hide from its own check.
_ORDERS = {"linf": math.inf, "l2": 2, "l1": 1}
# Rounding can leave an image just outside its ball. To drop it would overstate robustness.
RELATIVE_TOLERANCE = 1e-4
PIXEL_TOLERANCE = 2**-22  # two float32 steps at 1, on every pixel
# For a threat's own measure. A network's features round differently in a batch of another size.
OWN_MEASURE_TOLERANCE = 1e-3


def predict(model: Model, images: Tensor, batch_size: int) -> Tensor:
    """Each image's class, or −1, which is always wrong, where its logits are not finite."""
    if not len(images):
        return torch.zeros(0, dtype=torch.int64, device=images.device)
    with torch.no_grad():
        logits = torch.cat([model(batch) for batch in images.split(batch_size)])
    return logits.argmax(1).where(logits.isfinite().all(1), -1)


def check_allowed(images: Tensor, attacked: Tensor, threat: Threat) -> None:
    """Stop unless every attacked image is inside its ball and inside [0, 1]."""
    if threat.norm == "l0":
        sizes, limit = (attacked != images).any(1).flatten(1).sum(1), threat.radius
    elif order := _ORDERS.get(threat.norm):
        change = (attacked.double() - images.double()).flatten(1)
        sizes = torch.linalg.vector_norm(change, order, dim=1)
        rounding = PIXEL_TOLERANCE * change.shape[1] ** (1 / order)
        limit = threat.radius * (1 + RELATIVE_TOLERANCE) + rounding
    else:
        sizes = threat.distance(images.clone(), attacked.clone())
        limit = threat.radius * (1 + OWN_MEASURE_TOLERANCE)
    in_range = (attacked >= -PIXEL_TOLERANCE) & (attacked <= 1 + PIXEL_TOLERANCE)
    if not ((sizes <= limit).all() and in_range.all()):
        raise PipelineError(
            f"An attack left its {threat.norm} ball of radius {threat.radius:g} or [0, 1]: it "
            f"moved an image by {sizes.max():g}, with pixels from {attacked.min():g} to "
            f"{attacked.max():g}. No verdict was kept. If the suite and the threat are built-in "
            "ones, please report this bug."
        )


@dataclass(frozen=True)
class Verifier:
    """Runs attacks on a model and some images, and decides which images are still robust."""

    model: Model
    images: Tensor
    labels: Tensor
    batch_size: int
    is_random: bool = False  # Then each attacked image gets a new draw, even if it is unchanged.

    def predictions(self) -> Tensor:
        return predict(self.model, self.images, self.batch_size)

    def clean(self) -> Tensor:
        return self.predictions() == self.labels

    def attack(
        self, attack: Attack, threat: Threat, robust: Tensor, seed: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Attack the images marked `robust`. Returns which still are, and all as they ended."""
        robust, ended = robust.clone(), self.images.clone()
        if not robust.any():
            return robust, ended
        # Indexing makes copies, so no attack can move the images that it is checked against.
        images, labels, size = self.images[robust], self.labels[robust], self.batch_size
        attacked = attack(self.model, self.images[robust], labels, threat, seed, size)
        if not isinstance(attacked, Tensor) or attacked.shape != images.shape:
            raise PipelineError(
                f"An attack must return one tensor of shape {tuple(images.shape)}, as its images "
                f"have, but it returned {getattr(attacked, 'shape', type(attacked).__name__)}."
            )
        attacked = attacked.detach().to(images)
        for pair in zip(images.split(size), attacked.split(size), strict=True):
            check_allowed(*pair, threat)
        ended[robust] = attacked
        changed = robust.clone() if self.is_random else (ended != self.images).flatten(1).any(1)
        robust[changed] = predict(self.model, ended[changed], size) == self.labels[changed]
        return robust, ended
