"""BatchNorm's running statistics, kept so that they do not depend on the number of ranks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

MOMENTUM = 0.1


class RunningStatistics:
    """Once a step, the running statistics move towards the mean over every slot's passes.

    With a momentum of 1, a pass leaves its own statistics in the scratch buffers that it is given.
    """

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self._buffers: dict[str, Tensor] = {}
        self._counters: dict[str, Tensor] = {}
        self._none = torch.zeros(0, device=device)
        for name, layer in model.named_modules():
            if isinstance(layer, _BatchNorm) and layer.running_mean is not None:
                assert layer.running_var is not None and layer.num_batches_tracked is not None
                layer.momentum = 1.0
                self._counters[f"{name}.num_batches_tracked"] = layer.num_batches_tracked
                self._buffers[f"{name}.running_mean"] = layer.running_mean
                self._buffers[f"{name}.running_var"] = layer.running_var

    def scratch(self) -> dict[str, Tensor]:
        buffers = self._buffers | self._counters
        return {name: torch.zeros_like(value) for name, value in buffers.items()}

    def mean_of(self, passes: Sequence[Mapping[str, Tensor]]) -> Tensor:
        return torch.stack([self._flat(each) for each in passes]).mean(0)

    def update(self, step_mean: Tensor, accepted: Tensor) -> None:
        if buffers := list(self._buffers.values()):
            before = self._flat(self._buffers)
            after = torch.where(accepted, before.lerp(step_mean, MOMENTUM), before)
            torch._foreach_copy_(buffers, after.split([len(part) for part in buffers]))

    def _flat(self, buffers: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([self._none, *(buffers[name] for name in self._buffers)])
