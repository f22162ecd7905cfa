"""Random pixels in the shape of a real data set, for timing."""

from collections.abc import Generator

import numpy as np
import torch

from pipeline.data.dataset import Description, Pixels
from pipeline.data.loading.crops import Crops
from pipeline.data.sources import SOURCES
from pipeline.data.splits import SPLITS, Split
from pipeline.errors import InputError


class Noise:
    def __init__(self, name: str) -> None:
        outlines = {key: kind.outline for key, kind in SOURCES.built_in.items() if kind.outline}
        if name not in outlines:
            raise InputError(
                f"data.made_for={name}, but the shape of that data set is not known. Name the "
                f"data with --data, or use one of {', '.join(outlines)}."
            )
        image_shape, classes, sizes, photographs = outlines[name]
        self.description = Description(
            name=f"noise in the shape of {name}",
            classes=[str(label) for label in range(classes)],
            image_shape=image_shape,
            sizes=dict(zip(SPLITS, sizes, strict=True)),
            fingerprint="",
            photographs=photographs,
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
