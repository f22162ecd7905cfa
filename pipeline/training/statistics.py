"""BatchNorm's running statistics, kept so that they do not depend on the number of ranks."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

MOMENTUM = 0.1


class RunningStatistics:
    """Once a step, the running statistics move towards the mean over every slot's passes.

    With a momentum of 1, each layer's buffers hold the last pass's statistics, which are
    collected here. `update` puts the real running statistics back.
    """

    def __init__(self, model: nn.Module) -> None:
        self._buffers: list[Tensor] = []
        self._counters: list[Tensor] = []
        for layer in model.modules():
            if isinstance(layer, _BatchNorm) and layer.running_mean is not None:
                assert layer.running_var is not None and layer.num_batches_tracked is not None
                layer.momentum = 1.0
                self._counters.append(layer.num_batches_tracked)
                self._buffers += [layer.running_mean, layer.running_var]
        self._passes: list[Tensor] = []

    def current(self) -> Tensor:
        return torch.cat(self._buffers)

    def record_pass(self) -> None:
        self._passes.append(self.current())

    def take_slot_mean(self) -> Tensor:
        passes, self._passes = self._passes, []
        return torch.stack(passes).mean(0)

    def update(self, before: Tensor, step_mean: Tensor, accepted: Tensor) -> None:
        after = torch.where(accepted, before.lerp(step_mean, MOMENTUM), before)
        torch._foreach_copy_(self._buffers, after.split([len(part) for part in self._buffers]))
        # They count this rank's passes, and nothing reads them at a fixed momentum.
        torch._foreach_zero_(self._counters)
