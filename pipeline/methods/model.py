"""The model as a method sees it: passes that train it, and passes that only attack it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from pipeline.attacks.gradient import GradientHook, Objective, input_gradient
from pipeline.methods.batch_norm import RunningStatistics, untracked_buffers
from pipeline.models.convolution import cast_weights
from pipeline.runtime.modes import evaluation_mode

P = ParamSpec("P")
T = TypeVar("T")

# From the module, its precision, tensors to use in place of its own, and images, to logits.
Pass = Callable[[nn.Module, torch.dtype, dict[str, Any], Tensor], Tensor]


def run_pass(
    module: nn.Module, dtype: torch.dtype, state: dict[str, Any], images: Tensor
) -> Tensor:
    """The logits, always in float32. With `dtype` float32, any autocast of the caller's holds."""
    with torch.autocast(images.device.type, dtype) if dtype != torch.float32 else nullcontext():
        return functional_call(module, state, (images,)).float()


class ModelUnderAttack(GradientHook):
    """What an attack calls. Its passes give no weight gradients, and change no buffer."""

    def __init__(
        self,
        module: nn.Module,
        dtype: torch.dtype,
        loss_scale: Tensor | None,
        run: Pass,
        overflows: list[Tensor],
    ) -> None:
        self.module, self._dtype, self._loss_scale, self._run = module, dtype, loss_scale, run
        # The weights are cast once, and not at every step of the attack.
        self._weights = cast_weights(module, dtype)
        self._overflows = overflows  # for each scaled gradient, whether it overflowed

    def __call__(self, images: Tensor) -> Tensor:
        state = self._weights | untracked_buffers(self.module)
        logits = self._run(self.module, self._dtype, state, images)
        if self._loss_scale is None:
            return logits
        # In fp16 the input gradient would underflow. Attacks use only its direction, so it is
        # scaled up on the way in and never scaled back.
        return logits.detach() + (logits - logits.detach()) * self._loss_scale

    def see(self, gradient: Tensor) -> None:
        if self._loss_scale is not None:
            self._overflows.append(~gradient.isfinite().all())

    @contextmanager
    def in_evaluation_mode(self) -> Iterator["ModelUnderAttack"]:
        """The model with BatchNorm's running statistics, so that no image affects another.

        fp16 gives way to float32 here, because the loss scale reaches only the gradients that come
        through the logits, and an attack on features has others.
        """
        dtype = torch.float32 if self._dtype == torch.float16 else self._dtype
        with evaluation_mode(self.module):
            yield ModelUnderAttack(self.module, dtype, None, run_pass, [])


class TrainingModel:
    """The model for one micro-batch. Call it for logits to train on, and attack it by `attack`.

    It collects the BatchNorm statistics of the passes that train. Without `running_statistics`,
    those passes update the module's own buffers, as in a plain training loop.
    """

    def __init__(
        self,
        module: nn.Module,
        dtype: torch.dtype = torch.float32,
        *,
        loss_scale: Tensor | None = None,
        running_statistics: RunningStatistics | None = None,
        run: Pass = run_pass,
    ) -> None:
        self.module = module
        self.batch_statistics: list[Tensor] = []
        self._dtype, self._loss_scale, self._run = dtype, loss_scale, run
        self._running_statistics = running_statistics
        self._under_attack: ModelUnderAttack | None = None
        self._overflows: list[Tensor] = []
        self._found: list[Any] = []
        self._repeat: tuple[Mapping[str, Tensor], Iterator[Any]] | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self._repeat:
            return self.with_weights(self._repeat[0], images)
        if self._running_statistics is None:
            return self._run(self.module, self._dtype, {}, images)
        with self._running_statistics.collecting(self.batch_statistics) as buffers:
            return self._run(self.module, self._dtype, buffers, images)

    def with_input_gradient(self, images: Tensor, objective: Objective) -> tuple[Tensor, Tensor]:
        """Logits to train on, and an attack's gradient from the same forward pass.

        Use only the gradient's direction, as in fp16 it is scaled.
        """
        if self._repeat:
            return self(images), next(self._repeat[1])
        scale = 1 if self._loss_scale is None else self._loss_scale
        logits, gradient = input_gradient(
            self, images, lambda logits: scale * objective(logits), keep_graph=True
        )
        if self._loss_scale is not None:
            self._overflows.append(~gradient.isfinite().all())
        self._found.append(gradient)
        return logits, gradient

    def with_weights(self, weights: Mapping[str, Tensor], images: Tensor) -> Tensor:
        """The logits under other values of the named parameters. No buffer is changed."""
        state = dict(weights) | untracked_buffers(self.module)
        return self._run(self.module, self._dtype, state, images)

    def attack(
        self,
        attack: Callable[Concatenate[ModelUnderAttack, P], T],
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> T:
        """Call `attack` with the model under attack, and then the other arguments."""
        if self._repeat:
            return next(self._repeat[1])
        if self._under_attack is None:
            self._under_attack = ModelUnderAttack(
                self.module, self._dtype, self._loss_scale, self._run, self._overflows
            )
        self._found.append(attack(self._under_attack, *arguments, **keywords))
        return self._found[-1]

    def repeat_with(self, weights: Mapping[str, Tensor]) -> None:
        """Prepare to compute the same loss again under other weights, for AWP.

        From now on, passes use `weights`, and attacks return what they found the first time.
        """
        self._repeat = weights, iter(self._found)

    def flag_overflow(self, loss: Tensor) -> Tensor:
        """The loss, with NaN gradients if an attack's overflowed, so that the step is skipped."""
        if not self._overflows:
            return loss
        return loss * torch.where(torch.stack(self._overflows).any(), torch.nan, 1)
