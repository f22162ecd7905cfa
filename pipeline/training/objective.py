"""One micro-batch's loss and gradients: the method, in mixed precision, with AWP if asked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pipeline.methods.base import Method
from pipeline.methods.batch import Adversary, Batch
from pipeline.methods.batch_norm import RunningStatistics
from pipeline.methods.contract import check_outcome
from pipeline.methods.model import TrainingModel, run_pass
from pipeline.runtime.randomness import make_traceable
from pipeline.training.awp import perturbed_weights

# A longer attack would be unrolled into one huge program, so only its passes are compiled.
_MOST_STEPS_COMPILED_WHOLE = 3


class Measured(NamedTuple):
    """What one micro-batch gives the step, besides its gradients."""

    loss: Tensor
    terms: Mapping[str, Tensor]
    statistics: Tensor
    attacked: Tensor


class Objective:
    """Runs the method on a micro-batch, eagerly or as Inductor has fused it."""

    def __init__(
        self,
        module: nn.Module,
        method: Method,
        statistics: RunningStatistics,
        dtype: torch.dtype,
        awp: float,
    ) -> None:
        self._module, self._method, self._statistics = module, method, statistics
        self._dtype, self._awp = dtype, awp
        self._measure: Callable[..., Measured] = self._eagerly
        self._run = run_pass

    def set_fused(self, is_fused: bool) -> None:
        self._measure, self._run = self._eagerly, run_pass
        if is_fused:
            make_traceable()
            # With this option, dropout draws the same numbers as it does eagerly.
            compiled = torch.compile(dynamic=False, options={"fallback_random": True})
            cost = self._method.cost()
            if cost and cost.attack_steps <= _MOST_STEPS_COMPILED_WHOLE and not self._awp:
                self._measure = compiled(self._eagerly)
            else:
                self._run = compiled(run_pass)

    def __call__(
        self,
        batch: Batch,
        adversary: Adversary,
        parameters: Sequence[Tensor],
        loss_scale: Tensor | None,
        weight: float,
        with_awp: bool,
    ) -> tuple[Measured, Sequence[Tensor | None]]:
        """What was measured, and the gradients of `weight` × the scaled loss by the parameters."""
        measured = self._measure(batch, adversary, loss_scale, with_awp)
        loss = measured.loss * (weight if loss_scale is None else weight * loss_scale)
        return measured, torch.autograd.grad(loss, parameters, allow_unused=True)

    def _eagerly(
        self, batch: Batch, adversary: Adversary, loss_scale: Tensor | None, with_awp: bool
    ) -> Measured:
        model = TrainingModel(
            self._module,
            self._dtype,
            loss_scale=loss_scale,
            running_statistics=self._statistics,
            run=self._run,
        )
        outcome = self._method.loss(model, batch, adversary)
        check_outcome(self._method, outcome)
        terms = {"loss": outcome.loss, **outcome.terms}
        if with_awp:
            scaled = outcome.loss if loss_scale is None else outcome.loss * loss_scale
            model.repeat_with(perturbed_weights(self._module, scaled, self._awp))
            outcome = replace(outcome, loss=self._method.loss(model, batch, adversary).loss)
        return Measured(
            model.flag_overflow(outcome.loss),
            {name: value.detach().float() for name, value in terms.items()},
            self._statistics.mean_of(model.batch_statistics),
            outcome.attacked.detach(),
        )
