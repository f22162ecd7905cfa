"""The logger for TensorBoard."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from pipeline.config.documents import flatten
from pipeline.loggers.base import Logger

if TYPE_CHECKING:
    from torch import Tensor


class TensorBoard(Logger):
    """Writes to `RUN/tensorboard`, and drops the points from after the step that it resumes at."""

    def __init__(self, folder: Path, recipe: Mapping[str, Any], step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter
        from torch.utils.tensorboard.summary import hparams

        self._writer = SummaryWriter(
            str(folder / "tensorboard"), purge_step=step + 1, flush_secs=30
        )
        if step == 0:
            self.text(0, "recipe", f"```yaml\n{yaml.safe_dump(dict(recipe), sort_keys=False)}```")
            values = {
                key: value if isinstance(value, int | float) else str(value)
                for key, value in flatten(recipe).items()
            }
            # `add_hparams` would make a second run, and fix the HParams tab's columns to one run's
            # keys. With this record alone, the tab takes its columns from all the runs of a sweep.
            _, session_start, _ = hparams(values, {})
            self._writer._get_file_writer().add_summary(session_start, 0)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def image(self, step: int, name: str, image: Tensor) -> None:
        self._writer.add_image(name, image, step)

    def text(self, step: int, name: str, text: str) -> None:
        self._writer.add_text(name, text, step)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
