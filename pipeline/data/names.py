"""The names that people give to files, classes and splits."""

import os
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from pipeline.data.splits import Split

T = TypeVar("T")

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def words_in(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> Split | None:
    """The split that a name such as `train.X1`, `x_test` or `validset` speaks of, if just one."""
    stems = (re.sub("(set|data)$", "", word) for word in words_in(name))
    splits = {SPLIT_NAMES[stem] for stem in stems if stem in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def with_test_split(splits: Mapping[Split, T]) -> dict[Split, T]:
    """Where a data set has no test split, its validation split is the one that papers report."""
    if "test" in splits:
        return dict(splits)
    return {("test" if split == "validation" else split): part for split, part in splits.items()}


def in_natural_order(names: Collection[str]) -> list[str]:
    """Sorted as text, except that numbers go by their value, so that `2` comes before `10`."""
    if all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name) for name in names):
        return sorted(sorted(names), key=float)
    return sorted(sorted(names), key=lambda name: re.sub("[0-9]+", _padded, name))


def readable(name: str) -> str:
    """One spelling for what macOS and Linux write differently, and valid text for any bytes."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def some(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(map(readable, names[:most])) + more


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(30)
