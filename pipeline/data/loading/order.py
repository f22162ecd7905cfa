"""Which images each step trains on."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.data.dataset import Dataset, Pixels
from pipeline.data.loading.crops import Crops
from pipeline.runtime.randomness import Randomness


@dataclass(frozen=True)
class SampleOrder:
    """Each epoch is a new shuffle, cut into whole batches. The few images left over are skipped."""

    seed: int
    images: int
    batch_size: int
    least_area: float = 1  # the smallest crop of a photograph, as a proportion of its area

    @property
    def steps_per_epoch(self) -> int:
        return self.images // self.batch_size

    def epoch(self, number: int) -> np.ndarray:
        """Image indices, one row a step."""
        keys = Randomness(self.seed).fork("order", number).bits([self.images], torch.device("cpu"))
        shuffled = keys.argsort(stable=True).numpy()
        return shuffled[: self.steps_per_epoch * self.batch_size].reshape(-1, self.batch_size)

    def batches(
        self, dataset: Dataset, steps: range, columns: slice, device: torch.device
    ) -> Generator[Pixels, None, None]:
        """For each of `steps`, the images at `columns` of the global batch."""
        step = steps.start
        while step < steps.stop:
            number, done = divmod(step, self.steps_per_epoch)
            order = self.epoch(number)[done : done + steps.stop - step, columns]
            crops = Crops(Randomness(self.seed).fork("crops", number), self.least_area)
            with closing(dataset.training_batches(order, crops, device)) as batches:
                yield from batches
            step += len(order)
