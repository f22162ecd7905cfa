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

    def update(self, step: int, accepted: Tensor) -> None:
        # As in Adam, the divisor leaves the initial weights out of the average.
        rate = (1 - self._decay) / (1 - self._decay ** (step + 1))
        torch._foreach_lerp_(self._averages, self._sources, [accepted * rate] * len(self._sources))


def _floats(model: Classifier) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
