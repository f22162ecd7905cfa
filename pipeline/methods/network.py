"""A model as a method sees it: passes that train it, and passes that only attack it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call

from pipeline.attacks.gradient import GradientHook
from pipeline.models.convolution import Convolution
from pipeline.runtime.modes import evaluation_mode

# Not their other subclasses, which may do more with a weight than autocast would cast.
_CAST_LAYERS = (nn.Conv2d, Convolution, nn.Linear)

State = dict[str, Tensor]
# The model, its precision, the tensors to use in place of its own, and images in; logits out.
Pass = Callable[[nn.Module, torch.dtype, State, Tensor], Tensor]


def run_pass(model: nn.Module, dtype: torch.dtype, state: State, images: Tensor) -> Tensor:
    """In float32, the caller's autocast holds if there is one. Logits are always float32."""
    with torch.autocast(images.device.type, dtype) if dtype != torch.float32 else nullcontext():
        return functional_call(model, state, (images,)).float()


class Probe(GradientHook):
    """Passes for an attack: no weight gradients, and no trace in the running statistics."""

    def __init__(
        self, model: nn.Module, dtype: torch.dtype, scale: Tensor | None, run: Pass
    ) -> None:
        self._model, self._dtype, self._scale, self._run = model, dtype, scale, run
        self._weights = {name: value.detach() for name, value in model.named_parameters()}
        # Cast as autocast would, but once for all the steps of an attack.
        for name, layer in model.named_modules():
            key, is_cast = f"{name}.weight", type(layer) in _CAST_LAYERS
            if is_cast and dtype != torch.float32 and key in self._weights:
                self._weights[key] = self._weights[key].to(dtype)
        self.faults: list[Tensor] = []

    def __call__(self, images: Tensor) -> Tensor:
        buffers = {name: value.clone() for name, value in self._model.named_buffers()}
        logits = self._run(self._model, self._dtype, self._weights | buffers, images)
        if self._scale is None:
            return logits
        # In fp16 the input gradient would underflow. Attacks use only its direction, so it is
        # scaled up on the way in and never scaled back.
        return logits.detach() + (logits - logits.detach()) * self._scale

    def see(self, gradient: Tensor) -> None:
        if self._scale is not None:
            self.faults.append(~gradient.isfinite().all())


class Network:
    """One serves one slot of one step.

    A pass that trains writes its BatchNorm statistics into buffers from `scratch`, which
    `statistics` collects; without that, into the model's own.
    """

    def __init__(
        self,
        model: nn.Module,
        dtype: torch.dtype = torch.float32,
        *,
        scale: Tensor | None = None,
        scratch: Callable[[], State] = dict,
        yardstick: nn.Module | None = None,
        run: Pass = run_pass,
    ) -> None:
        self.model, self.yardstick = model, yardstick
        self._dtype, self._scratch, self._run = dtype, scratch, run
        self._scale = scale
        self._probe: Probe | None = None
        self.statistics: list[State] = []

    def __call__(self, images: Tensor) -> Tensor:
        self.statistics.append(self._scratch())
        return self._run(self.model, self._dtype, self.statistics[-1], images)

    @property
    def probe(self) -> Probe:
        if self._probe is None:
            self._probe = Probe(self.model, self._dtype, self._scale, self._run)
        return self._probe

    @contextmanager
    def images_apart(self) -> Iterator[Probe]:
        """A probe for attacks on features, in which no image's depend on another's.

        BatchNorm uses its running statistics. fp16 gives way to float32, as the loss scale reaches
        only gradients that come through the logits.
        """
        dtype = torch.float32 if self._dtype == torch.float16 else self._dtype
        with evaluation_mode(self.model):
            yield Probe(self.model, dtype, None, run_pass)

    def flag_overflow(self, loss: Tensor) -> Tensor:
        """The loss, with NaN gradients if an attack's overflowed, so that the step is skipped."""
        faults = [] if self._probe is None else self._probe.faults
        return loss * torch.where(torch.stack(faults).any(), torch.nan, 1) if faults else loss
