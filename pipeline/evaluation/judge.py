"""The verdict on an attack. It shares no code with the attacks or the threats that they use."""

import math

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model
from pipeline.errors import PipelineError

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
