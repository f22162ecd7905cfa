"""Sums of the loss terms, kept on the device so that a step never waits to be logged."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pipeline.artifacts.tensors import prefixed, under
from pipeline.errors import PipelineError

_NEVER = 2**62


class Tally:
    def __init__(self, device: torch.device) -> None:
        self._sums: dict[str, Tensor] = {}
        self._count = torch.zeros((), device=device)
        # Over about the last twenty steps, whenever the log was last written.
        self.attacked_accuracy = torch.zeros((), device=device)
        self._diverged_at = torch.full((), _NEVER, device=device)

    def add(self, step: int, terms: Mapping[str, Tensor], accepted: Tensor, scale: Tensor) -> None:
        """Count a step. One that fp16 skipped is no fault, until the loss scale has run out."""
        for name, value in terms.items():
            self._sums[name] = self._sums.get(name, 0) + torch.where(accepted, value, 0)
        self._count += accepted
        if "attacked_accuracy" in terms:
            self.attacked_accuracy.lerp_(terms["attacked_accuracy"], 0.05 * accepted)
        diverged = torch.where(accepted, ~terms["loss"].isfinite(), scale < 1)
        self._diverged_at = self._diverged_at.minimum(torch.where(diverged, step + 1, _NEVER))

    def check(self) -> None:
        if (step := int(self._diverged_at)) != _NEVER:
            raise PipelineError(
                f"The loss became NaN or infinite at step {step}, and nothing after it was saved. "
                "Start anew with a lower train.learning_rate."
            )

    def take_means(self) -> dict[str, float | None]:
        """The means since the last call; None if fp16 skipped every step since."""
        count, sums, self._sums = float(self._count), self._sums, {}
        self._count.zero_()
        return {name: float(total) / count if count else None for name, total in sums.items()}

    def state_dict(self) -> dict[str, Tensor]:
        state = {"count": self._count, "attacked_accuracy": self.attacked_accuracy}
        return state | prefixed("sum", self._sums)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._count.copy_(state["count"])
        self.attacked_accuracy.copy_(state["attacked_accuracy"])
        self._sums = {name: total.to(self._count) for name, total in under("sum", state).items()}
