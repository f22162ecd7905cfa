"""Muon (Jordan et al., 2024): Nesterov momentum, with each matrix's update made orthogonal.

`torch.optim.Muon` always multiplies in bf16, which is several times slower than the whole step on
a device without it. It also reads the learning rate on the host, so it cannot be captured.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# Three Newton–Schulz steps, of the usual five. On a small network they take a tenth of a step.
_STEPS = 3
_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """For matrices and convolution kernels. It multiplies in `dtype`."""

    # GradScaler then sets `found_inf` on the device, and does not wait to read it.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        momentum: float,
        weight_decay: float,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self._dtype = dtype
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), overflowed = self.param_groups, getattr(self, "found_inf", None)
        rate = group["lr"] if overflowed is None else group["lr"] * (overflowed == 0)
        kept = 1 - rate * group["weight_decay"]
        for parameter in group["params"]:
            gradient, average = parameter.grad, self.state[parameter]["momentum_buffer"]
            if overflowed is not None:
                gradient = torch.where(overflowed == 0, gradient, average)
            average.lerp_(gradient, 1 - group["momentum"])
            update = self._orthogonal(_as_matrix(gradient.lerp(average, group["momentum"])))
            tallness = math.sqrt(max(1, update.shape[0] / update.shape[1]))
            _as_matrix(parameter).mul_(kept).addcmul_(update, rate, value=-tallness)

    def _orthogonal(self, matrix: Tensor) -> Tensor:
        if matrix.shape[0] > matrix.shape[1]:
            return self._orthogonal(matrix.T).T
        a, b, c = _COEFFICIENTS
        matrix = matrix.div_(matrix.norm().clamp(min=1e-7)).to(self._dtype)
        for _ in range(_STEPS):
            gram = matrix @ matrix.T
            matrix = torch.addmm(
                matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a
            )
        return matrix


def _as_matrix(tensor: Tensor) -> Tensor:
    """A view with one row for each output, and its columns as they lie in memory."""
    return (tensor if tensor.is_contiguous() else tensor.movedim(1, -1)).view(len(tensor), -1)
