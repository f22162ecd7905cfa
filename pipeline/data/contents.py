"""From what a source delivers to what a store is written from."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.dataset import Description, MemoryDataset
from pipeline.data.images.arrays import open_arrays
from pipeline.data.images.base import Images, StoredForm
from pipeline.data.images.files import open_files
from pipeline.data.images.photographs import Jpeg
from pipeline.data.preparation import Preparation
from pipeline.data.splits import SPLITS, ImageFiles, ImageSet, Labelled, Split
from pipeline.data.splitting import Division, divide
from pipeline.errors import InputError

_SAMPLED_FOR_SIZE = 32


@dataclass(frozen=True)
class Contents:
    """A data set in its final splits and form. Its images are converted as they are asked for."""

    description: Description  # with no fingerprint yet
    division: Division
    unreadable: Sequence[str] | None  # None unless the images came from files

    @staticmethod
    def of(dataset: MemoryDataset) -> "Contents":
        about = dataset.description
        return make_contents(ImageSet(about.name, about.classes, dataset.splits))

    def images(self, split: Split, every: int = 1) -> Iterable[np.ndarray | Jpeg]:
        images, rows = self.division.splits[split]
        form = StoredForm(self.description.image_shape, self.description.photographs)
        return images.convert(rows[::every], form, split == "train")

    def estimate_bytes(self) -> int:
        sizes, image_bytes = self.description.sizes, math.prod(self.description.image_shape)
        training = sizes["train"] * image_bytes
        if self.description.photographs and training:
            sample = self.images("train", every=1 + sizes["train"] // _SAMPLED_FOR_SIZE)
            training = sizes["train"] * int(np.mean([len(jpeg.data) for jpeg in sample]))
        return training + (sizes["validation"] + sizes["test"]) * image_bytes

    def in_memory(self) -> MemoryDataset:
        about, splits = self.description, {}
        channels, height, width = about.image_shape
        for split, size in about.sizes.items():
            images, done = np.empty((size, height, width, channels), np.uint8), 0
            for block in self.images(split):
                assert isinstance(block, np.ndarray)
                images[done : done + len(block)] = block
                done += len(block)
            splits[split] = Labelled(images, self.division.labels(split))
        facts = about.model_dump(include={"radii", "official", "kept_copies"})
        return MemoryDataset(about.name, about.classes, splits, self.division.digests, **facts)


def make_contents(data: ImageSet, preparation: Preparation | None = None) -> Contents:
    preparation = preparation or Preparation()
    splits = _checked_splits(data)
    arrays = {split: part for split, part in splits.items() if isinstance(part, Labelled)}
    files = {split: part for split, part in splits.items() if isinstance(part, ImageFiles)}
    if arrays and files:
        raise InputError(f"{data.name} has both arrays and files. Give every split in one way.")
    opened: Mapping[Split, Images]
    unreadable = None
    if files:
        decoded, form = open_files(files, data, preparation)
        opened = decoded
        unreadable = [images.name(row) for images in decoded.values() for row in images.faults]
    else:
        opened, form = open_arrays(arrays, data.name, preparation)
    division, width = divide(opened, data, preparation), form.image_shape[2]
    is_usual = data.usual_side in (None, width)
    description = Description(
        name=data.name if is_usual else f"{data.name}-{width}px",
        classes=list(map(str, data.classes)),
        image_shape=form.image_shape,
        sizes={split: len(division.labels(split)) for split in SPLITS},
        fingerprint="",
        photographs=form.photographs,
        radii=dict(data.radii) if data.radii and is_usual else None,
        official=data.official,
        kept_copies=division.kept_copies,
    )
    return Contents(description, division, unreadable)


def _checked_splits(data: ImageSet) -> dict[Split, Labelled | ImageFiles]:
    """The splits, with labels as int64."""
    if not data.splits.keys() <= set(SPLITS) or not data.splits.keys() & {"train", "test"}:
        raise InputError(
            f"{data.name} has the splits {list(data.splits)}. It needs train or test, and may "
            "also have validation."
        )
    if (classes := len(data.classes)) < 2 or len(set(data.classes)) < classes:
        raise InputError(f"{data.name} needs at least two classes, each with a name of its own.")
    checked = {}
    for split, part in data.splits.items():
        labels = np.asarray(part.labels)
        count = len(part.images if isinstance(part, Labelled) else part.names)
        if not count or labels.shape != (count,) or labels.dtype.kind not in "iu":
            raise InputError(
                f"The {split} split of {data.name} has {count:,} images, and {labels.dtype} labels "
                f"of shape {labels.shape}. It needs some images, and one whole number for each."
            )
        if not 0 <= labels.min() <= labels.max() < classes:
            raise InputError(
                f"The {split} split of {data.name} has labels from {labels.min()} to "
                f"{labels.max()}, but its {classes:,} classes are numbered from 0 to {classes - 1}."
            )
        checked[split] = replace(part, labels=labels.astype(np.int64))
    return checked
