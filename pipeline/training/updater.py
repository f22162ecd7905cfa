"""From a step's gradients to new weights: loss scaling, clipping and the optimisers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pipeline.config.recipe import TrainSettings
from pipeline.training.gradients import GradientBuffer
from pipeline.training.optimizers import build_optimizers, load_optimizer_state, optimizer_state


class Updater:
    """Owns the gradients, the optimisers and the loss scaler. It never waits for the device.

    Each of `networks` is a list of parameters that is optimised and clipped by itself: the model's,
    and any of the method's own.
    """

    def __init__(
        self, networks: Sequence[Sequence[Tensor]], train: TrainSettings, dtype: torch.dtype
    ) -> None:
        self._networks, self._clip_grad = [each for each in networks if each], train.clip_grad
        self.gradients = GradientBuffer([each for network in networks for each in network])
        self.optimizers = [
            each for network in self._networks for each in build_optimizers(network, train, dtype)
        ]
        self.peak_rates: list[float] = [float(group["lr"]) for group in self._groups()]
        self._one = self.gradients.flat.new_ones(())
        self.scaler = torch.amp.GradScaler(self._one.device.type, enabled=dtype == torch.float16)

    def follow(self, rates: Sequence[Tensor]) -> None:
        """From now on, the learning rates are these tensors, one for each of `peak_rates`."""
        for group, rate in zip(self._groups(), rates, strict=True):
            group["lr"] = rate

    def loss_scale(self) -> Tensor | None:
        return self.scaler.scale(self._one) if self.scaler.is_enabled() else None

    def step(self, before: Callable[[], None]) -> Tensor:
        """Update the weights, calling `before` on the true gradients first.

        Returns whether the step was taken, which it is not after an overflow in fp16.
        """
        flat = self.gradients.flat
        accepted = flat.isfinite().all() if self.scaler.is_enabled() else self._one.bool()
        if self.scaler.is_enabled():
            # An overflow anywhere must reach every optimiser, so that all of them skip the step.
            flat *= torch.where(accepted, 1, torch.nan)
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
        before()
        if self._clip_grad:
            for network in self._networks:
                torch.nn.utils.clip_grad_norm_(network, self._clip_grad)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        flat.zero_()
        self.gradients.attach()
        return accepted

    def abandon_step(self) -> None:
        """Make the loss scaler forget a step that raised in the middle of its capture."""
        self.scaler.update(self.loss_scale())

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": [optimizer_state(each) for each in self.optimizers],
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            load_optimizer_state(optimizer, saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]
