"""Random pixels in the shape of a real data set, for timing."""

from collections.abc import Generator

import numpy as np
import torch

from pipeline.data.dataset import Description, Pixels, Split
from pipeline.data.loading.crops import Crops
from pipeline.errors import InputError

# The channels, the side, the classes, and about the training, validation and test images.
_SHAPES = {
    "cifar10": (3, 32, 10, 49_000, 1000, 10_000),
    "cifar100": (3, 32, 100, 49_000, 1000, 10_000),
    "svhn": (3, 32, 10, 72_257, 1000, 26_032),
    "mnist": (1, 28, 10, 59_000, 1000, 10_000),
    "fashion-mnist": (1, 28, 10, 59_000, 1000, 10_000),
    "tiny-imagenet": (3, 64, 200, 99_000, 1000, 10_000),
    "imagenet100": (3, 224, 100, 126_000, 2500, 5000),
}


class Noise:
    def __init__(self, name: str) -> None:
        if name not in _SHAPES:
            raise InputError(
                f"data.made_for={name}, but the shape of that data set is not known. Name the "
                f"data with --data, or use one of {', '.join(_SHAPES)}."
            )
        channels, side, classes, train, validation, test = _SHAPES[name]
        self.description = Description(
            name=f"noise in the shape of {name}",
            classes=[str(label) for label in range(classes)],
            image_shape=(channels, side, side),
            sizes={"train": train, "validation": validation, "test": test},
            fingerprint="",
            photographs=side > 128,
        )

    def training_batches(
        self, order: np.ndarray, crops: Crops, device: torch.device
    ) -> Generator[Pixels, None, None]:
        pixels, labels = (part.to(device) for part in self.held_out("train", range(order.shape[1])))
        yield from ((pixels, labels) for _ in order)

    def held_out(self, split: Split, span: range) -> Pixels:
        channels, height, width = self.description.image_shape
        generator = torch.Generator().manual_seed(span.start)
        shape = (len(span), height, width, channels)
        pixels = torch.randint(256, shape, generator=generator, dtype=torch.uint8)
        labels = torch.randint(len(self.description.classes), [len(span)], generator=generator)
        return pixels, labels

    def digests(self, split: Split) -> None:
        return None
