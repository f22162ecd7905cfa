"""What a logger is."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


class Logger:
    """Receives what a run reports. Only rank 0 has one. Override the methods that you need."""

    def __init__(self, folder: Path, recipe: Mapping[str, Any], step: int) -> None:
        """`folder` is the run's, and `step` is where it starts: 0, or a checkpoint's step."""

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Figures under names such as `train/loss` and `validation/union`."""

    def image(self, step: int, name: str, image: Tensor) -> None:
        """An image on the CPU, in [0, 1], with its channels first."""

    def text(self, step: int, name: str, text: str) -> None:
        """A message, such as the guard's report of a collapse."""

    def flush(self) -> None:
        """Called before each checkpoint."""

    def close(self) -> None:
        """Called when the run ends or stops."""
