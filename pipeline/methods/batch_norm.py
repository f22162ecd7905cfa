"""BatchNorm's running statistics, kept so that they do not depend on the number of ranks."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

MOMENTUM = 0.1
_STATISTICS = ("running_mean", "running_var")
_COUNTER = "num_batches_tracked"

Buffers = dict[str, Tensor | None]


class RunningStatistics:
    """Once a step, moves the running statistics towards the mean over all the training passes.

    The layers' own momentum is set to 0, so a method that calls the bare module changes nothing.
    """

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self._layers = _tracking_layers(module)
        names = [f"{layer}.{kind}" for layer in self._layers for kind in _STATISTICS]
        self._buffers = {name: module.get_buffer(name) for name in names}
        self._sizes = [len(buffer) for buffer in self._buffers.values()]
        self._no_counters: Buffers = {f"{layer}.{_COUNTER}": None for layer in self._layers}
        self._device, self._size = device, sum(self._sizes)
        self._set_momentum(0.0)

    @contextmanager
    def collecting(self, passes: list[Tensor]) -> Iterator[Buffers]:
        """Yields the buffers for one pass, whose statistics are then added to `passes`."""
        # With a momentum of 1, each layer leaves the batch's own statistics in its buffers.
        parts = (
            torch.zeros(self._size, device=self._device).split(self._sizes) if self._size else ()
        )
        self._set_momentum(1.0)
        try:
            yield dict(zip(self._buffers, parts, strict=True)) | self._no_counters
        finally:
            self._set_momentum(0.0)
        if parts:
            passes.append(torch.cat(parts))

    def mean_of(self, passes: list[Tensor]) -> Tensor:
        """The mean statistics of a micro-batch's passes. Without any, the running ones stay."""
        if passes:
            return torch.stack(passes).mean(0)
        return torch.cat([torch.zeros(0, device=self._device), *self._buffers.values()])

    def update(self, step_mean: Tensor, accepted: Tensor) -> None:
        if buffers := list(self._buffers.values()):
            before = torch.cat(buffers)
            after = torch.where(accepted, before.lerp(step_mean, MOMENTUM), before)
            torch._foreach_copy_(buffers, after.split(self._sizes))

    def _set_momentum(self, momentum: float) -> None:
        for layer in self._layers.values():
            layer.momentum = momentum


def untracked_buffers(module: nn.Module) -> Buffers:
    """Buffers for a pass that must leave no trace: none for BatchNorm, and copies of the rest."""
    kinds = (*_STATISTICS, _COUNTER)
    unused = {f"{layer}.{kind}" for layer in _tracking_layers(module) for kind in kinds}
    return {name: None if name in unused else each.clone() for name, each in module.named_buffers()}


def _tracking_layers(module: nn.Module) -> dict[str, _BatchNorm]:
    """The BatchNorm layers that keep running statistics, and are not frozen."""
    return {
        name: layer
        for name, layer in module.named_modules()
        if isinstance(layer, _BatchNorm) and layer.training and layer.running_mean is not None
    }
