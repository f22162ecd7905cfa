"""Finding the splits, the classes and the image files in a tree of folders."""

import itertools
import logging
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from pipeline.data.images.decoding import SUFFIXES
from pipeline.data.names import SPLIT_NAMES, readable, some, split_in
from pipeline.data.splits import ImageFiles, Split
from pipeline.errors import InputError

log = logging.getLogger(__name__)

ByClass = dict[str, list[str]]  # each class's files, by their paths from the source's root

_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"--source {folder} is not a folder. Unpack the images, and name theirs.")
    with os.scandir(folder) as entries:
        found = [entry.name for entry in entries if entry.is_dir() and not _is_clutter(entry.name)]
    return [folder / name for name in sorted(found)]


def split_folders(root: Path, split: Split) -> list[Path]:
    """The folder of a split, under any usual name. Training images may lie in numbered parts."""
    found = [folder for folder in subfolders(root) if split_in(folder.name) == split]
    names = [folder.name for folder in found]
    if len(found) > 1 and not (split == "train" and differ_only_in_numbers(names)):
        # Of `train` and `train_extra`, the first is the split.
        is_plain = all(name.startswith(names[0]) for name in names)
        if not is_plain or any(name.lower() in SPLIT_NAMES for name in names[1:]):
            raise InputError(f"{root} has several folders for one split: {some(names)}. Keep one.")
        found = found[:1]
    # Unpacking `train.zip` into a folder of its own often gives `train/train/`.
    inner = [subfolders(folder) for folder in found]
    return [
        below[0] if len(below) == 1 and split_in(below[0].name) == split else folder
        for folder, below in zip(found, inner, strict=True)
    ]


def differ_only_in_numbers(names: Collection[str]) -> bool:
    return len({re.sub("[0-9]+", "", name) for name in names}) == 1


def images_by_class(root: Path, places: Sequence[Path], only: Collection[str] = ()) -> ByClass:
    """The images under each folder in `places`, at any depth. Anything else there is reported."""
    wanted, files, left_out = set(only), ByClass(), list[str]()
    for place in places:
        names = set()
        for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
            name = readable(entry.name)
            if _is_clutter(name) or (wanted and name not in wanted):
                continue
            if entry.is_symlink() and not Path(entry).exists():
                raise InputError(f"{entry.path} is a broken link. Mend it or remove it.")
            if not entry.is_dir():
                left_out.append(entry.path)
            elif name in names:
                raise InputError(f"{place} has two folders that read as `{name}`. Rename one.")
            else:
                names.add(name)
                files.setdefault(name, []).extend(images_under(root, Path(entry.path), left_out))
    if left_out:
        log.warning(
            f"Left out {len(left_out):,} file(s) that are outside any class folder, or not named "
            f"as images: {some(left_out)}."
        )
    return files


def images_under(root: Path, folder: Path, left_out: list[str]) -> list[str]:
    def fail(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    images, seen = [], {folder.parent.resolve()}
    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(place).resolve()) in seen or folder.parent.resolve().is_relative_to(real):
            log.warning("%s links to a folder that is read already, and is left out.", place)
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(itertools.filterfalse(_is_clutter, folders))
        prefix = Path(place).relative_to(root)
        for name in sorted(itertools.filterfalse(_is_clutter, names)):
            if f".{name.rpartition('.')[2].lower()}" in SUFFIXES:
                images.append(f"{prefix}/{name}")
            else:
                left_out.append(f"{place}/{name}")
    return images


def require_classes(
    files: ByClass, classes: Sequence[str], place: Path | str, way: str = ""
) -> None:
    if missing := [name for name in classes if not files.get(name)]:
        raise InputError(
            f"{place} has no image of {len(missing)} class(es): {some(missing)}. "
            f"Every split needs every class.{way}"
        )


def in_turns(root: Path, files: ByClass, classes: Sequence[str]) -> ImageFiles:
    """The files take the classes in turn, so that any beginning of the list is balanced."""
    rows = itertools.zip_longest(*(files[name] for name in classes))
    pairs = [(file, label) for row in rows for label, file in enumerate(row) if file]
    return ImageFiles(root, [file for file, _ in pairs], np.array([label for _, label in pairs]))


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER
