"""Splits that come as arrays, in any of the usual layouts and types."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from pipeline.data.images.base import StoredForm, in_blocks
from pipeline.data.images.decoding import with_channels
from pipeline.data.images.depth import Range, check_range_is_used, peak_of, to_eight_bits
from pipeline.data.images.digests import image_digests
from pipeline.data.preparation import Preparation
from pipeline.data.splits import Labelled, Split
from pipeline.errors import InputError

LARGEST_SIDE = 1024


class ArrayImages:
    """The array may be mapped from a file, so it is only ever converted a block at a time."""

    def __init__(self, split: Labelled, title: str, pixel_range: Range | None = None) -> None:
        self._images, self.labels = split.images, split.labels
        self._title, self._range = title, pixel_range
        self.readable_rows = np.arange(len(self.labels))

    @cached_property
    def digests(self) -> np.ndarray:
        blocks = self._blocks(self.readable_rows)
        return image_digests(itertools.chain.from_iterable(blocks))

    def name(self, row: int) -> str:
        return f"{self._title} image {row}"

    def convert(
        self, rows: np.ndarray, form: StoredForm, for_training: bool
    ) -> Iterator[np.ndarray]:
        for block in self._blocks(rows, form.image_shape):
            yield with_channels(block, form.image_shape[0])

    def _blocks(self, rows: np.ndarray, shape: tuple[int, ...] = ()) -> Iterator[np.ndarray]:
        for part in in_blocks(rows, shape or self._images.shape[1:]):
            is_span = (np.diff(part) == 1).all()  # A slice needs no copy.
            block = self._images[slice(part[0], part[-1] + 1) if is_span else part]
            if block.dtype != np.uint8 or self._range:
                block = to_eight_bits(block, self._range, f"The {self._title} split")
            yield np.ascontiguousarray(block)


def open_arrays(
    splits: Mapping[Split, Labelled], name: str, preparation: Preparation
) -> tuple[dict[Split, ArrayImages], StoredForm]:
    arrays = {split: _channels_last(part.images, split) for split, part in splits.items()}
    if len(shapes := {images.shape[1:] for images in arrays.values()}) > 1:
        found = " and ".join(map(str, sorted(shapes)))
        raise InputError(f"The splits of {name} have images of different shapes: {found}.")
    height, width, channels = shapes.pop()
    if preparation.size not in (None, height) or (preparation.size and height != width):
        raise InputError(f"Arrays keep their size, which is {width}×{height}. Leave out --size.")
    pixel_range = preparation.pixel_range or _evident_range(list(arrays.values()), name)
    opened = {
        split: ArrayImages(Labelled(images, splits[split].labels), split, pixel_range)
        for split, images in arrays.items()
    }
    return opened, StoredForm((preparation.channels or channels, height, width), False)


def _channels_last(images: np.ndarray, split: Split) -> np.ndarray:
    images, fault = np.asarray(images), f"The {split} images have shape {np.shape(images)}"
    if images.dtype.kind not in "buif":
        raise InputError(f"The {split} images are of type {images.dtype}. They should be numbers.")
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim != 4 or (images.shape[1] in (1, 3)) == (images.shape[3] in (1, 3)):
        raise InputError(
            f"{fault}. They should be (count, height, width), or have 1 or 3 channels, either "
            "after the count or last."
        )
    elif images.shape[1] in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    if not images.size or max(images.shape[1:3]) > LARGEST_SIDE:
        raise InputError(f"{fault}. There must be some, of at most {LARGEST_SIDE} pixels a side.")
    return images


def _evident_range(arrays: list[np.ndarray], name: str) -> Range | None:
    """Arrays often hold 8-bit pixels in a wider type. Others must use the range of their type."""
    if not (wide := [images for images in arrays if images.dtype != np.uint8]):
        if 0 < (peak := max(int(images[:1000].max()) for images in arrays)) < 16:
            raise InputError(
                f"The 8-bit images in {name} reach only {peak} of 255, so they would be nearly "
                f"black. Give the value of white, as in --pixel-range {peak}, or 255 to keep them."
            )
        return None
    is_whole = all((images[:100] % 1 == 0).all() for images in wide)
    if is_whole and 128 <= max(images.max() for images in wide) <= 255:
        return 0, 255
    peaks = [np.array([peak_of(image) for image in images]) for images in wide]
    # One split may have been scaled otherwise than the rest. A few images do not show that.
    for part in [np.concatenate(peaks), *(each for each in peaks if len(each) >= 10)]:
        check_range_is_used(part, name)
    return None
