"""What training and evaluation ask of a data set, and the kind that is held in memory."""

import hashlib
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from pipeline.artifacts.files import Record
from pipeline.data.images.digests import image_digests
from pipeline.data.loading.crops import Crops
from pipeline.data.splits import Labelled, Split

# Images as uint8 of shape (count, height, width, channels), and labels as int64.
Pixels = tuple[Tensor, Tensor]


class Description(Record):
    """What others need to know of a data set."""

    newest_format: ClassVar[int] = 2

    format: int = 2
    name: str
    classes: list[str]
    image_shape: tuple[int, int, int]  # channels, height, width
    sizes: dict[Split, int]
    fingerprint: str  # of the pixels and labels, so it is the same for a store and its source
    photographs: bool = False  # training images are JPEGs of any size, cropped as they are loaded
    radii: dict[str, float] | None = None  # those that papers use on this data, by threat
    official: bool = False  # a standard set, split as it was published
    kept_copies: int = 0  # training images that are also test images, and were kept on request


class Dataset(Protocol):
    """A store, or images in memory."""

    description: Description

    def training_batches(
        self, order: np.ndarray, crops: Crops, device: torch.device
    ) -> Generator[Pixels, None, None]:
        """One batch for each row of `order`, which holds indices into the training split.

        Only photographs are cropped here; other images are augmented on the device.
        """

    def held_out(self, split: Split, span: range) -> Pixels:
        """Consecutive images of the validation or test split."""

    def digests(self, split: Split) -> np.ndarray | None:
        """The digest of each image, in order, or None if they are not known."""


def as_tensors(split: Labelled, span: range) -> Pixels:
    part = split[span.start : span.stop]
    return torch.tensor(part.images), torch.tensor(part.labels)


class MemoryDataset:
    """A small data set whose training images move to the device whole, on their first use."""

    def __init__(
        self,
        name: str,
        classes: Sequence[str],
        splits: Mapping[Split, Labelled],
        digests: Callable[[Split], np.ndarray] | None = None,
        **facts: Any,
    ) -> None:
        """`digests` gives those of the source's images. `facts` are fields of the description."""
        self.splits, self._digests = splits, digests
        digest = hashlib.sha256()
        for part in splits.values():
            digest.update(np.ascontiguousarray(part.images).data)
            digest.update(np.ascontiguousarray(part.labels).data)
        height, width, channels = splits["test"].images.shape[1:]
        self.description = Description(
            name=name,
            classes=list(classes),
            image_shape=(channels, height, width),
            sizes={split: len(part.labels) for split, part in splits.items()},
            fingerprint=digest.hexdigest(),
            **facts,
        )
        self._resident: Pixels | None = None

    def training_batches(
        self, order: np.ndarray, crops: Crops, device: torch.device
    ) -> Generator[Pixels, None, None]:
        if self._resident is None:
            train = self.splits["train"]
            self._resident = torch.as_tensor(train.images), torch.as_tensor(train.labels)
        images, labels = self._resident = self._resident[0].to(device), self._resident[1].to(device)
        for rows in torch.as_tensor(order, device=device):
            yield images[rows], labels[rows]

    def held_out(self, split: Split, span: range) -> Pixels:
        return as_tensors(self.splits[split], span)

    def digests(self, split: Split) -> np.ndarray:
        return self._digests(split) if self._digests else image_digests(self.splits[split].images)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Start the copy without waiting for the device."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def to_unit_range(pixels: Tensor) -> Tensor:
    """From stored pixels to what a model takes: float32 in [0, 1], channels first."""
    return pixels.permute(0, 3, 1, 2).contiguous().float().div_(255)


def held_out_images(
    dataset: Dataset, split: Split, span: range, device: torch.device
) -> tuple[Tensor, Tensor]:
    pixels, labels = dataset.held_out(split, span)
    return to_unit_range(pixels.to(device)), labels.to(device)
