"""A model under evaluation: in evaluation mode and float32, with its passes counted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pipeline.artifacts.evaluations import Passes
from pipeline.runtime.modes import evaluation_mode
from pipeline.runtime.precision import exact_float32


class Metered:
    """The model under attack. It counts its passes, and its logits and gradients are finite.

    The module gets a copy of the images, which it may change in place.
    """

    def __init__(self, model: nn.Module, before_pass: Callable[[], None]) -> None:
        self.module, self._before_pass = model, before_pass
        self.passes = Passes()
        self._bad_gradients: Tensor | None = None  # set in place, as in a captured step

    def __call__(self, images: Tensor) -> Tensor:
        self._before_pass()
        self.passes.forward += len(images)
        if not (images.requires_grad and torch.is_grad_enabled()):
            return self.finite(self.module(images.clone()))
        if self._bad_gradients is None:
            self._bad_gradients = torch.zeros((), dtype=torch.bool, device=images.device)
        hooked = images.view_as(images)
        hooked.register_hook(self._see_gradient)
        # `clamp(0, 1)` in a model has no gradient at exactly 0 or 1, where many pixels lie.
        inside = hooked.clone()
        inside.detach().clamp_(2**-40, 1 - 2**-24)
        # The zero ties the logits to the input even where the model detaches it.
        return self.finite(self.module(inside)) + 0 * hooked.flatten(1)[:, :1]

    @staticmethod
    def finite(logits: Tensor) -> Tensor:
        """In float32, and with a class that is masked by −inf put just below all the others."""
        logits = logits.float()
        masked = logits == -torch.inf
        lowest = logits.detach().masked_fill(masked, torch.inf).amin(1, keepdim=True)
        return torch.where(masked, lowest - lowest.abs() - 1, logits)

    def replayed(self, forward: int, backward: int) -> None:
        """Count the passes of a captured step, whose replay does not call this object."""
        self._before_pass()
        self.passes += Passes(forward=forward, backward=backward)

    def take_counts(self) -> tuple[Passes, bool]:
        """The passes since the last call, and whether any gradient was NaN or infinite."""
        counts = self.passes, bool(self._bad_gradients)
        self.passes = Passes()
        if self._bad_gradients is not None:
            self._bad_gradients.zero_()
        return counts

    def _see_gradient(self, gradient: Tensor) -> Tensor:
        self.passes.backward += len(gradient)
        assert self._bad_gradients is not None
        self._bad_gradients |= ~gradient.sum().isfinite()
        return gradient.nan_to_num(0, 0, 0).contiguous()


@contextmanager
def evaluating(
    model: nn.Module, device: torch.device, before_pass: Callable[[], None] = lambda: None
) -> Iterator[Metered]:
    """Yields the model, ready to be attacked. Afterwards it is as it was."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        model.requires_grad_(False)
        with (
            evaluation_mode(model),
            exact_float32(device),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            yield Metered(model, before_pass)
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)
