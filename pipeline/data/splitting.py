"""Which images go into which split.

An image's split follows from its content and the seed. So when a data set grows and is prepared
again, no training image becomes a test image, and copies of an image stay in one split.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from pipeline.data.images.base import Images
from pipeline.data.names import some
from pipeline.data.preparation import Preparation
from pipeline.data.splits import SPLITS, ImageSet, Split
from pipeline.errors import InputError
from pipeline.runtime.randomness import Randomness

_FEW = 50


@dataclass
class Division:
    """For each split, the source's images that it draws on, and which of them in which order."""

    splits: dict[Split, tuple[Images, np.ndarray]]
    copies: list[str] = field(default_factory=list)  # left out, since a held-out split has them
    kept_copies: int = 0
    remarks: list[str] = field(default_factory=list)  # what the user should be told

    def labels(self, split: Split) -> np.ndarray:
        images, rows = self.splits[split]
        return images.labels[rows]

    def digests(self, split: Split) -> np.ndarray:
        images, rows = self.splits[split]
        return images.digests[rows]

    def names(self, split: Split) -> list[str]:
        images, rows = self.splits[split]
        return list(map(images.name, rows.tolist()))


def divide(given: Mapping[Split, Images], data: ImageSet, preparation: Preparation) -> Division:
    division = Division({split: (images, images.readable_rows) for split, images in given.items()})
    if not data.official:
        _leave_out_copies(division, preparation.keep_copies)
    if "train" in given and (len(given) < 3 or not data.ordered):
        _hold_out(division, preparation, data.ordered)
    for split in SPLITS:
        division.splits.setdefault(split, (next(iter(given.values())), np.empty(0, np.int64)))
    if not len(division.labels("test")):
        raise InputError(f"{data.name} has no test images. Add some, or raise --test-share.")
    if "train" in given and preparation.test_share < 1:
        _check_what_is_left(division, data, given)
    return division


def _leave_out_copies(division: Division, keep: bool) -> None:
    """An image that is in two splits stays in the one that is held out more strictly."""
    pairs: list[tuple[Split, Split]]
    pairs = [("train", "test"), ("validation", "test"), ("train", "validation")]
    for split, stricter in pairs:
        if split in division.splits and stricter in division.splits:
            images, rows = division.splits[split]
            is_copy = np.isin(division.digests(split), division.digests(stricter))
            division.copies += map(images.name, rows[is_copy].tolist())
            division.splits[split] = images, rows if keep else rows[~is_copy]
    if division.copies:
        outcome = "They are kept, as you asked" if keep else "They are left out of training"
        division.remarks.append(
            f"{len(division.copies):,} image(s) are copies of held-out images: "
            f"{some(division.copies)}. {outcome}."
        )
    if keep:
        division.kept_copies, division.copies = len(division.copies), []


def _hold_out(division: Division, preparation: Preparation, ordered: bool) -> None:
    """Take the missing splits from the training images, by a draw that each one's digest fixes."""
    images, rows = division.splits["train"]
    digests = torch.from_numpy(images.digests.view(np.int64))
    draws = Randomness(preparation.seed).fork("split").bits_at(digests).numpy() / 2**32

    def shuffled(rows: np.ndarray) -> np.ndarray:
        rows = rows[np.argsort(draws[rows], kind="stable")]
        return rows[class_by_class(images.labels[rows])]

    if "test" not in division.splits and preparation.test_share:
        # Only a data set that is too small for any image to fall in the share needs the minimum.
        is_test = draws[rows] <= max(preparation.test_share, draws[rows].min(initial=1))
        division.splits["test"], rows = (images, shuffled(rows[is_test])), rows[~is_test]
    if "validation" not in division.splits:
        # From the other end of the draws, so that these do not depend on the test share.
        is_validation = draws[rows] >= 1 - preparation.validation_share
        division.splits["validation"] = images, shuffled(rows[is_validation])
        rows = rows[~is_validation]
    division.splits["train"] = images, rows if ordered else shuffled(rows)


def class_by_class(labels: np.ndarray) -> np.ndarray:
    """An order that takes one image of each class in turn, so that any beginning is balanced."""
    by_class = np.argsort(labels, kind="stable")
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(turn, kind="stable")]


def _check_what_is_left(division: Division, data: ImageSet, given: Mapping[Split, Images]) -> None:
    if not len(division.labels("train")):
        raise InputError(
            f"No image of {data.name} is left for training, because all are held out or are copies "
            "of held-out images. Add others."
        )
    for split in division.splits:
        counts = np.bincount(division.labels(split), minlength=len(data.classes))
        lacking = [data.classes[label] for label in np.flatnonzero(counts == 0).tolist()]
        way = "" if split in given else f" To hold out more images, raise --{split}-share."
        if split == "validation" and counts.sum() < _FEW:
            division.remarks.append(
                f"{counts.sum()} validation image(s) are too few to choose the best weights by, so "
                f"evaluate with --weights last.{way}"
            )
        elif lacking:
            division.remarks.append(
                f"The {split} split holds only {len(counts) - len(lacking):,} of the "
                f"{len(counts):,} classes. It has no image of {some(lacking, 5)}.{way}"
            )
