"""What attacks share: their form, gradients by the input, and margins."""

from collections.abc import Callable

import torch
from torch import Tensor

from pipeline.threats import Threat

Model = Callable[[Tensor], Tensor]
# The model, images, labels, threat, seed and batch size in; the attacked images out.
Attack = Callable[[Model, Tensor, Tensor, Threat, int, int], Tensor]


def input_gradient(
    model: Model, images: Tensor, objective: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The logits, and the gradient of `objective(logits)`, summed, by the images."""
    images = images.detach().requires_grad_()
    with torch.enable_grad():
        logits = model(images)
        (gradient,) = torch.autograd.grad(objective(logits).sum(), images)
    return logits.detach(), gradient.contiguous()


def margin(logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
    """How far the target class, or else the best wrong one, is above the label."""
    if targets is None:
        targets = wrong_classes(logits, labels, 1)[:, 0]
    return (logits.gather(1, targets[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


def wrong_classes(logits: Tensor, labels: Tensor, at_most: int) -> Tensor:
    """Each image's wrong classes, highest logit first."""
    others = logits.detach().scatter(1, labels[:, None], -torch.inf)
    return others.topk(min(at_most, logits.shape[1] - 1)).indices
