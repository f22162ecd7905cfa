"""What a source delivers. None of it needs torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


@dataclass(frozen=True)
class Labelled:
    """Images of one size, usually uint8 of shape (count, height, width, channels), with labels."""

    images: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows: slice | np.ndarray) -> "Labelled":
        return Labelled(self.images[rows], self.labels[rows])


@dataclass(frozen=True)
class ImageFiles:
    """Image files of any size and format, named by their paths from `root`, with labels."""

    root: Path
    names: Sequence[str]  # strings, because a million `Path`s take a gigabyte
    labels: np.ndarray
    # For files that lie inside something else: from a position in `names` to that file's bytes.
    read: Callable[[int], bytes] | None = None


@dataclass(frozen=True)
class ImageSet:
    """A data set as its source has it. A missing held-out split is taken from `train`."""

    name: str
    classes: Sequence[str]  # a label is a position in this list
    splits: Mapping[Split, Labelled | ImageFiles]
    radii: Mapping[str, float] | None = None  # those that papers use on this data, by threat
    official: bool = False  # a standard set, which keeps any test image that `train` also has
    ordered: bool = True  # whether the training images have an order that should be kept
    # For photographs that the field reads as it does ImageNet's: as RGB, with no rotation by EXIF,
    # and cropped to this side.
    usual_side: int | None = None
