"""The exponential moving average of the weights and BatchNorm statistics: the model we evaluate."""

import copy
import math

import torch
from torch import Tensor

from pipeline.models.classifier import Classifier


class EMA:
    """Its inputs are the same on every rank, so it is too, with nothing exchanged."""

    def __init__(self, model: Classifier, horizon: float) -> None:
        """`horizon` is in steps: the decay is exp(−1/horizon)."""
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self._decay = math.exp(-1 / horizon) if horizon else 0.0
        self._averages, self._sources = _floats(self.model), _floats(model)

    def rate(self, step: int) -> float:
        """As in Adam, the divisor leaves the initial weights out of the average."""
        return (1 - self._decay) / (1 - self._decay ** (step + 1))

    def update(self, rate: Tensor) -> None:
        if rate.is_cpu:
            torch._foreach_lerp_(self._averages, self._sources, float(rate))
        else:
            # With its weight in a tensor, `lerp` would take one launch for each of the weights.
            moves = torch._foreach_sub(self._sources, self._averages)
            torch._foreach_mul_(moves, rate)
            torch._foreach_add_(self._averages, moves)


def _floats(model: Classifier) -> list[Tensor]:
    """Each tensor once, also where several layers use it."""
    tensors = (*model.parameters(), *model.buffers())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
