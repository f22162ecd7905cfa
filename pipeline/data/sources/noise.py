"""Random pixels in the shape of a real data set, for timing."""

from collections.abc import Generator

import numpy as np
import torch

from pipeline.data.dataset import Description, Pixels, Split
from pipeline.data.loading.crops import Crops

# By the side of its images: the set, its classes, and about the sizes of its splits.
_SHAPES: dict[int, tuple[str, int, dict[Split, int]]] = {
    32: ("CIFAR-10", 10, {"train": 49_000, "validation": 1000, "test": 10_000}),
    224: ("ImageNet-100", 100, {"train": 126_000, "validation": 2500, "test": 5000}),
}


class Noise:
    def __init__(self, side: int) -> None:
        name, classes, sizes = _SHAPES[side]
        self.description = Description(
            name=f"noise in the shape of {name}",
            classes=[str(label) for label in range(classes)],
            image_shape=(3, side, side),
            sizes=sizes,
            fingerprint="",
            photographs=side > 32,
        )

    def training_batches(
        self, order: np.ndarray, crops: Crops, device: torch.device
    ) -> Generator[Pixels, None, None]:
        pixels, labels = (part.to(device) for part in self.held_out("train", range(order.shape[1])))
        yield from ((pixels, labels) for _ in order)

    def held_out(self, split: Split, span: range) -> Pixels:
        generator, side = torch.Generator().manual_seed(span.start), self.description.image_shape[1]
        pixels = torch.randint(
            256, (len(span), side, side, 3), generator=generator, dtype=torch.uint8
        )
        return pixels, torch.randint(
            len(self.description.classes), [len(span)], generator=generator
        )
