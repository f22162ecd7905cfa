"""The gradients of one step, in one buffer that the ranks sum in a single exchange."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

_ALIGNMENT = 16  # elements; fused kernels take a slower path on tensors that are not aligned


class GradientBuffer:
    """Each parameter's `grad` is a fixed view of `flat`, laid out as the parameter is."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        lengths = [each.numel() + -each.numel() % _ALIGNMENT for each in parameters]
        self.flat = parameters[0].new_zeros(sum(lengths))
        self._views = [
            self.flat.as_strided(each.shape, each.stride(), start)
            for each, start in zip(parameters, accumulate(lengths, initial=0), strict=False)
        ]
        self.attach()

    def attach(self) -> None:
        """Make the views the parameters' gradients again, whatever a hook has done to those."""
        for parameter, view in zip(self.parameters, self._views, strict=True):
            parameter.grad = view

    def add(self, gradients: Sequence[Tensor | None]) -> None:
        pairs = zip(self._views, gradients, strict=True)
        views, found = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
        torch._foreach_add_(views, found)
