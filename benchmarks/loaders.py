"""Our loader beside torchvision's, by CPU time: `python -m benchmarks.loaders DATA [FOLDER]`.

Both deliver augmented float32 batches. FOLDER has the class folders that a store of photographs was
made from. Without it, torchvision's side works from memory, as its CIFAR-10 class does.
"""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, transforms

from pipeline.data.loading.augment import augment
from pipeline.data.loading.order import SampleOrder
from pipeline.data.opening import open_dataset
from pipeline.runtime.randomness import Randomness
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World

BATCH = 64


class InMemory(Dataset):
    def __init__(self, images: torch.Tensor, transform: Any) -> None:
        self._images, self._transform = images.numpy(), transform

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self._transform(Image.fromarray(self._images[index])), 0


def images_per_cpu_second(batches: Iterator[object], seconds: float) -> float:
    """By the time of all threads, so loading ahead on another core gains nothing."""
    next(batches)
    started = time.process_time()
    for count, _ in enumerate(batches, 1):
        if (taken := time.process_time() - started) > seconds:
            return count * BATCH / taken
    raise AssertionError("the batches are endless")


def compare(data: Path, folder: Path | None, seconds: float) -> tuple[float, float]:
    """torchvision's rate, and ours."""
    dataset, world = open_dataset(data), World()
    tune_process(world.device)
    side = dataset.description.image_shape[1]
    rest = [transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    if folder:
        theirs = datasets.ImageFolder(
            folder, transforms.Compose([transforms.RandomResizedCrop(side), *rest])
        )
    else:
        images, _ = dataset.held_out("test", range(dataset.description.sizes["test"]))
        theirs = InMemory(images, transforms.Compose([transforms.RandomCrop(side, 4), *rest]))
    loader = DataLoader(theirs, BATCH, shuffle=True, drop_last=True)
    order = SampleOrder(0, dataset.description.sizes["train"], BATCH, least_area=0.08)
    padding = 0 if dataset.description.photographs else 4
    ours = (
        augment(pixels, padding, True, Randomness(step))
        for step, (pixels, _) in enumerate(
            order.batches(dataset, range(10**9), slice(None), world.device)
        )
    )
    return (
        images_per_cpu_second(itertools.chain.from_iterable(itertools.repeat(loader)), seconds),
        images_per_cpu_second(ours, seconds),
    )


def main(
    data: Path, folder: Annotated[Path | None, typer.Argument()] = None, seconds: float = 4
) -> None:
    torch.set_num_threads(1)
    theirs, ours = compare(data, folder, seconds)
    print(f"torchvision {theirs:,.0f}, ours {ours:,.0f} images a CPU second: {ours / theirs:.1f}×")


if __name__ == "__main__":
    typer.run(main)
