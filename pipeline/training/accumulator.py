"""Sums of the loss and its terms, kept on the device so that a step never waits to be logged."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pipeline.artifacts.tensors import prefixed, under
from pipeline.errors import PipelineError

_NEVER = 2**62


class MetricAccumulator:
    """Its tensors change only in place, so a captured step can add to them."""

    def __init__(self, device: torch.device) -> None:
        self._sums: dict[str, Tensor] = {}
        self._count = torch.zeros((), device=device)
        # A moving average over about twenty steps, for the guard against catastrophic overfitting.
        self._attacked_accuracy = torch.zeros((), device=device)
        self._diverged_at = torch.full((), _NEVER, device=device)

    def add(
        self,
        step: Tensor,
        names: Sequence[str],
        values: Tensor,
        accepted: Tensor,
        loss_scale: Tensor | None,
    ) -> None:
        """Count a step. One that fp16 skipped is no fault, until the loss scale has run out."""
        for name in names:
            if name not in self._sums:
                self._sums[name] = torch.zeros_like(self._count)
        terms = dict(zip(names, torch.where(accepted, values, 0), strict=True))
        torch._foreach_add_([self._sums[name] for name in names], list(terms.values()))
        self._count += accepted
        if "attacked_accuracy" in terms:
            self._attacked_accuracy.lerp_(terms["attacked_accuracy"], 0.05 * accepted)
        diverged = ~terms["loss"].isfinite()
        if loss_scale is not None:
            diverged |= loss_scale < 1
        self._diverged_at.clamp_(max=torch.where(diverged, step + 1, _NEVER))

    def attacked_accuracy(self) -> float | None:
        """The recent accuracy on attacked training images, if the method reports it."""
        return float(self._attacked_accuracy) if "attacked_accuracy" in self._sums else None

    def check(self) -> None:
        if (step := int(self._diverged_at)) != _NEVER:
            raise PipelineError(
                f"The loss became NaN or infinite at step {step}, and nothing after it was saved. "
                "Start anew with a lower train.learning_rate."
            )

    def take_means(self) -> dict[str, float | None]:
        """The means since the last call. They are None if fp16 has skipped every step since."""
        count = float(self._count)
        means = {
            name: float(total) / count if count else None for name, total in self._sums.items()
        }
        torch._foreach_zero_([self._count, *self._sums.values()])
        return means

    def state_dict(self) -> dict[str, Tensor]:
        state = {"count": self._count, "attacked_accuracy": self._attacked_accuracy}
        return state | prefixed("sum", self._sums)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._count.copy_(state["count"])
        self._attacked_accuracy.copy_(state["attacked_accuracy"])
        sums = under("sum", state)
        self._sums = {name: total.to(self._count, copy=True) for name, total in sums.items()}
