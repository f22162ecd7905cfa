"""What attacks have in common: their form, gradients by the input, and objectives to climb."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline.threats import Threat

Model = Callable[[Tensor], Tensor]
# From logits to a value for each image, or one for all, which an attack tries to raise.
Objective = Callable[[Tensor], Tensor]
# The model, images, labels, threat, seed and batch size in; the attacked images out.
Attack = Callable[[Model, Tensor, Tensor, Threat, int, int], Tensor]


class GradientHook(ABC):
    """A model that is shown each gradient that an attack takes through it."""

    @abstractmethod
    def see(self, gradient: Tensor) -> None: ...


def input_gradient(
    model: Model, images: Tensor, objective: Objective, *, keep_graph: bool = False
) -> tuple[Tensor, Tensor]:
    """The logits, and the gradient of `objective(logits)`, summed, by the images.

    With `keep_graph`, the logits can still be trained on.
    """

    def total(points: Tensor) -> tuple[Tensor, Tensor]:
        logits = model(points)
        return objective(logits).sum(), logits

    if torch.compiler.is_compiling():
        # The compiler traces this form only, and not every outside model supports it.
        gradient, logits = torch.func.grad(total, has_aux=True)(images.detach())
    else:
        images = images.detach().requires_grad_()
        with torch.enable_grad():
            value, logits = total(images)
            (gradient,) = torch.autograd.grad(value, images, retain_graph=keep_graph)
    if isinstance(model, GradientHook):
        model.see(gradient)
    return logits if keep_graph else logits.detach(), gradient.detach().contiguous()


def losses_for(labels: Tensor) -> Objective:
    """The objective that is each image's cross-entropy."""
    return lambda logits: cross_entropy(logits, labels, reduction="none")


def kl_divergence(reference: Tensor, logits: Tensor) -> Tensor:
    """For each image, KL(softmax reference ‖ softmax logits). Gradients flow through both."""
    first, second = reference.log_softmax(1), logits.log_softmax(1)
    return (first.exp() * (first - second)).sum(1)


def per_image(values: Tensor) -> Tensor:
    """One value an image, shaped to combine with images."""
    return values.view(-1, 1, 1, 1)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).flatten(1).sum(1)


def worst_of(candidates: Sequence[Tensor], losses: Sequence[Tensor]) -> Tensor:
    """For each image, the candidate with the highest loss."""
    choice = torch.stack(list(losses)).argmax(0)
    return torch.stack(list(candidates))[choice, torch.arange(len(choice), device=choice.device)]


def margin(logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
    """How far the target class, or else the best wrong one, is above the label."""
    if targets is None:
        targets = wrong_classes(logits, labels, 1)[:, 0]
    return (logits.gather(1, targets[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


def soft_margin(logits: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """As `margin`, with a smooth maximum, so that every close wrong class has a gradient."""
    others = logits.scatter(1, labels[:, None], -torch.inf) / temperature
    return temperature * others.logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]


def wrong_classes(logits: Tensor, labels: Tensor, at_most: int) -> Tensor:
    """Each image's wrong classes, highest logit first."""
    others = logits.detach().scatter(1, labels[:, None], -torch.inf)
    return others.topk(min(at_most, logits.shape[1] - 1)).indices
