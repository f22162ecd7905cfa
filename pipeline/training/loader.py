"""This rank's slots for each step, augmented and on its device."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from pipeline.config.recipe import Recipe
from pipeline.data.dataset import Dataset, Split
from pipeline.data.loading.augment import augment
from pipeline.data.loading.extra import ExtraImages
from pipeline.data.loading.order import SampleOrder
from pipeline.errors import InputError
from pipeline.methods.base import Batch
from pipeline.runtime.randomness import Randomness
from pipeline.runtime.world import World


class TrainingLoader:
    def __init__(self, dataset: Dataset, recipe: Recipe, world: World) -> None:
        self.dataset, self._recipe, self._world = dataset, recipe, world
        if not dataset.description.sizes["train"]:
            raise InputError("This store is for evaluation alone. Prepare one without --splits.")
        extra = recipe.data.extra
        self.extra = ExtraImages(Path(extra), dataset.description) if extra else None
        self.validation_images = self._count("validation", recipe.data.validation_images)
        if recipe.method.choice == "weighted" and not self.validation_images:
            raise InputError(
                "method.choice=weighted follows the validation loss. Use some validation images."
            )
        images = self._count("train", recipe.data.train_images)
        if images < recipe.train.batch_size:
            raise InputError(
                f"{images} training images do not fill one batch of {recipe.train.batch_size}. "
                "Use more images, a smaller train.batch_size, or fewer ranks."
            )
        self._order = SampleOrder(
            recipe.seed, images, recipe.train.batch_size, recipe.data.crop_area
        )
        self.steps_per_epoch = self._order.steps_per_epoch
        self.total_steps = recipe.train.steps or self.steps_per_epoch * recipe.train.epochs
        self.seconds_waited = 0.0

    def check_readable(self) -> None:
        """Read a first batch of each split, so that bad data is found before anything is saved."""
        if self.validation_images:
            self.dataset.held_out("validation", range(1))
        for _ in self.steps(range(1)):
            self.seconds_waited = 0.0

    def steps(self, steps: range) -> Generator[tuple[int, dict[int, Batch]], None, None]:
        recipe, world = self._recipe, self._world
        size, share = recipe.train.slot_size, recipe.train.slots // world.size
        slots = range(world.rank * share, (world.rank + 1) * share)
        columns = slice(slots.start * size, slots.stop * size)
        with closing(self._order.batches(self.dataset, steps, columns, world.device)) as batches:
            for step in steps:
                asked = time.perf_counter()
                pixels, labels = next(batches)
                mine = {}
                for slot, *part in zip(slots, pixels.split(size), labels.split(size), strict=True):
                    mine[slot] = self._mixed(
                        part[0], part[1], Randomness(recipe.seed).fork("slot", step, slot)
                    )
                self.seconds_waited += time.perf_counter() - asked
                yield step, {slot: self._augmented(batch) for slot, batch in mine.items()}

    def _mixed(self, pixels: Tensor, labels: Tensor, randomness: Randomness) -> Batch:
        """Extra images take the place of the slot's first ones."""
        if self.extra:
            count = self._recipe.extra_per_slot
            others = self.extra.draw(count, randomness.fork("extra"), self._world.device)
            pixels = torch.cat([others[0], pixels[count:]])
            labels = torch.cat([others[1], labels[count:]])
        return Batch(pixels, labels, randomness)

    def _augmented(self, batch: Batch) -> Batch:
        data = self._recipe.data
        padding = 0 if self.dataset.description.photographs else data.crop_padding
        return replace(batch, images=augment(batch.images, padding, data.flip, batch.randomness))

    def _count(self, split: Split, wanted: int | None) -> int:
        available = self.dataset.description.sizes[split]
        if wanted is not None and wanted > available:
            raise InputError(
                f"data.{split}_images={wanted}, but the {split} split has {available} images. "
                "Ask for fewer, or set it to null for all."
            )
        return available if wanted is None else wanted
