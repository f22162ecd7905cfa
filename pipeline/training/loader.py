"""The training loader: this rank's part of each step's batch, as stored pixels on its device."""

import time
from collections.abc import Generator
from contextlib import closing

import torch

from pipeline.data.dataset import Pixels
from pipeline.data.loading.order import SampleOrder
from pipeline.runtime.randomness import Randomness
from pipeline.runtime.world import World
from pipeline.training.plan import TrainingPlan


def own_micro_batches(plan: TrainingPlan, world: World) -> range:
    """The numbers of this rank's micro-batches, among all those of a step."""
    count = plan.recipe.train.micro_batches // world.size
    return range(world.rank * count, (world.rank + 1) * count)


def micro_batch_randomness(seed: int, step: int, micro_batch: int) -> Randomness:
    # The label is part of every run's random numbers, so it can never change.
    return Randomness(seed).fork("slot", step, micro_batch)


class TrainingLoader:
    """Augmentation is left to the training step, where a GPU replays it with the rest."""

    def __init__(self, plan: TrainingPlan, world: World) -> None:
        self._plan, self._device = plan, world.device
        self._micro_batches = own_micro_batches(plan, world)
        self.seconds_waited = 0.0

    def first_batch(self) -> Pixels:
        """Also reads a validation image, so that bad data is found before anything is saved."""
        if self._plan.validation_images:
            self._plan.dataset.held_out("validation", range(1))
        (batch,) = [
            (pixels.clone(), labels.clone()) for _, (pixels, labels) in self.batches(range(1))
        ]
        self.seconds_waited = 0.0
        return batch

    def batches(self, steps: range) -> Generator[tuple[int, Pixels], None, None]:
        """Each step's number, and its images and labels. A batch lasts until the next is read."""
        plan, recipe = self._plan, self._plan.recipe
        train, size = recipe.train, recipe.train.micro_batch_size
        order = SampleOrder(recipe.seed, plan.train_images, train.batch_size, recipe.data.crop_area)
        columns = slice(self._micro_batches.start * size, self._micro_batches.stop * size)
        with closing(order.batches(plan.dataset, steps, columns, self._device)) as batches:
            for step in steps:
                asked = time.perf_counter()
                batch = self._with_extra_images(step, next(batches))
                self.seconds_waited += time.perf_counter() - asked
                yield step, batch

    def _with_extra_images(self, step: int, batch: Pixels) -> Pixels:
        """Extra images take the place of each micro-batch's first ones."""
        recipe, extra = self._plan.recipe, self._plan.extra
        if extra is None:
            return batch
        count, size = recipe.extra_per_micro_batch, recipe.train.micro_batch_size
        parts = []
        for place, number in enumerate(self._micro_batches):
            randomness = micro_batch_randomness(recipe.seed, step, number).fork("extra")
            kept = slice(place * size + count, (place + 1) * size)
            parts += [extra.draw(count, randomness, self._device), (batch[0][kept], batch[1][kept])]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
