"""A model as a method sees it: passes that train it, and passes that only attack it."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call


class Network:
    """Runs `model` in `dtype`, or as the caller's autocast has it. Logits are float32."""

    def __init__(
        self,
        model: nn.Module,
        dtype: torch.dtype = torch.float32,
        *,
        scale: Callable[[Tensor], Tensor] | None = None,
        after_pass: Callable[[], None] = lambda: None,
        compiled: bool = False,
    ) -> None:
        self._model, self._dtype, self._scale, self._after_pass = model, dtype, scale, after_pass
        self._attack_faults: list[Tensor] = []
        self._run = torch.compile(self._logits, dynamic=False) if compiled else self._logits

    def __call__(self, images: Tensor) -> Tensor:
        logits = self._run(images, None)
        self._after_pass()
        return logits

    def probe(self, images: Tensor) -> Tensor:
        """A pass for an attack: no weight gradients, and no trace in the running statistics."""
        state = {name: value.detach() for name, value in self._model.named_parameters()}
        state |= {name: value.clone() for name, value in self._model.named_buffers()}
        logits = self._run(images, state)
        if self._scale and images.requires_grad:
            # In fp16 the input gradient would underflow. Attacks use only its direction, so it
            # is scaled up on the way in and never scaled back.
            logits.register_hook(self._scale)
            images.register_hook(lambda grad: self._attack_faults.append((grad * 0).sum()))
        return logits

    def flag_overflow(self, loss: Tensor) -> Tensor:
        """The loss, with NaN gradients if an attack's overflowed, so that the step is skipped."""
        faults, self._attack_faults = self._attack_faults, []
        return loss * (1 + torch.stack(faults).sum()) if faults else loss

    def _logits(self, images: Tensor, state: dict[str, Tensor] | None) -> Tensor:
        reduced = self._dtype != torch.float32
        with torch.autocast(images.device.type, self._dtype) if reduced else nullcontext():
            if state is None:
                return self._model(images).float()
            return functional_call(self._model, state, (images,)).float()
