"""Adversarial weight perturbation (Wu, Xia and Wang, 2020)."""

import torch
from torch import Tensor, nn


def perturbed_weights(module: nn.Module, loss: Tensor, size: float) -> dict[str, Tensor]:
    """The weights of each convolution and linear layer, moved up the loss by `size` of their norm.

    The move is a constant, so a gradient that is taken at these weights reaches the unmoved ones.
    """
    weights = {
        name: value
        for name, value in module.named_parameters()
        if value.requires_grad and value.dim() > 1 and name.endswith("weight")
    }
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return {
        name: value + gradient * (size * value.detach().norm() / gradient.norm().clamp(min=1e-20))
        for (name, value), gradient in zip(weights.items(), gradients, strict=True)
    }
