"""A logger for Weights & Biases. It needs `pip install wandb`.

    ncat-pipeline train cifar10-small --data data/cifar10 --out runs/logged \
        train.loggers=tensorboard,examples/wandb_logger.py:WeightsAndBiases

W&B's own variables, such as WANDB_PROJECT and WANDB_MODE=offline, say where the figures go.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import wandb
from torch import Tensor

from pipeline import Logger


class WeightsAndBiases(Logger):
    """Each start of a run is one W&B run, in a group that is named after the run's folder."""

    def __init__(self, folder: Path, recipe: Mapping[str, Any], step: int) -> None:
        self._run = wandb.init(dir=folder, group=folder.resolve().name, config=dict(recipe))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log(dict(values), step=step)

    def image(self, step: int, name: str, image: Tensor) -> None:
        pixels = (255 * image).round().byte().permute(1, 2, 0).numpy()
        self._run.log({name: wandb.Image(pixels)}, step=step)

    def close(self) -> None:
        self._run.finish()
