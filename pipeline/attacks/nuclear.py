"""NCAT's single-step attack (Algorithm 1, lines 5 to 10)."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline.attacks.gradient import Model, Objective, input_gradient
from pipeline.attacks.nuclear_norm import mean_nuclear_norm
from pipeline.threats import Threat


def nuclear_objective(
    labels: Tensor, reference: Tensor, weight: float | Tensor, group_size: int
) -> Objective:
    """Equation 3: cross-entropy, plus how far the logits have moved from `reference`."""

    def objective(logits: Tensor) -> Tensor:
        drift = mean_nuclear_norm(logits - reference, group_size)
        return cross_entropy(logits, labels) + weight * drift

    return objective


def single_step(
    model: Model,
    images: Tensor,
    threat: Threat,
    objective: Objective,
    noise: Tensor,
) -> Tensor:
    """One steepest step up the objective, with the gradient taken at the noisy images."""
    _, gradient = input_gradient(model, (images + noise).clamp(0, 1), objective)
    return threat.single_step(images, noise, gradient)
