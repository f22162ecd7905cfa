"""Which files make up a data set: folders of classes, and their division into splits."""

import itertools
import logging
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from pipeline.data.dataset import Split
from pipeline.data.sources.pictures import SUFFIXES
from pipeline.errors import InputError
from pipeline.runtime.randomness import Randomness

log = logging.getLogger(__name__)

# Paths from the source's root, by class. Strings, as a million `Path`s take a gigabyte.
ByClass = dict[str, list[str]]

_SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation"), "val")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


@dataclass(frozen=True)
class Listing:
    name: str
    root: Path
    classes: list[str]
    splits: Mapping[Split, ByClass]  # those that are absent are cut from `train`
    as_seen: bool


def list_folder(root: Path) -> Listing:
    """`train/<class>/` with `val/`, `test/` or both; or one level of class folders."""
    found = split_folders(root)
    if found and "train" not in found:
        raise InputError(f"{root} has {' and '.join(found)}/ but no train/. Add it.")
    places: dict[Split, Path] = {"train": found.get("train", root)}
    if "val" in found:
        places["validation" if "test" in found else "test"] = found["val"]
    if "test" in found:
        places["test"] = found["test"]
    splits = {split: images_by_class(root, place) for split, place in places.items()}
    classes = sorted(splits["train"])
    if len(classes) < 2:
        raise InputError(
            f"{places['train']} has {len(classes)} class folder(s). Put each class's images in a "
            "folder of its own, under train/ or directly under --source."
        )
    for split, files in splits.items():
        if strangers := sorted(set(files) - set(classes)):
            raise InputError(f"{places[split]} has classes that train/ lacks: {some(strangers)}.")
        require_classes(files, classes, places[split])
    return Listing(f"folder-{_readable(root.name)}", root, classes, splits, as_seen=True)


def split_folders(root: Path) -> dict[str, Path]:
    """The `train`, `val` and `test` folders here, under any usual spelling."""
    if not root.is_dir():
        raise InputError(f"--source {root} is not a folder. Unpack the images, and name theirs.")
    found: dict[str, Path] = {}
    folders = [path for path in sorted(root.iterdir()) if path.is_dir()]
    for path in folders:
        if split := _SPLIT_NAMES.get(path.name.lower()):
            if split in found:
                raise InputError(f"{root} has both {found[split].name} and {path.name}. Keep one.")
            found[split] = path
    # A lone `train` that holds images, and no folders, is a class of vehicle.
    if list(found) == ["train"] and not any(path.is_dir() for path in found["train"].iterdir()):
        return {}
    return found


def images_by_class(root: Path, place: Path, only: Iterable[str] | None = None) -> ByClass:
    """The images under each folder of `place`, at any depth. All else there is reported."""
    wanted, files, left_out = only and set(only), ByClass(), list[str]()
    for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
        name = _readable(entry.name)
        if _is_clutter(name) or (wanted and name not in wanted):
            continue
        if entry.is_symlink() and not Path(entry).exists():
            raise InputError(f"{entry.path} is a broken link. Mend it or remove it.")
        if not entry.is_dir():
            left_out.append(entry.path)
        elif name in files:
            raise InputError(f"{place} has two folders that read as `{name}`. Rename one.")
        else:
            files[name] = images_under(root, Path(entry.path), left_out)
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


def divide(
    listing: Listing, shares: Mapping[Split, float], seed: int
) -> dict[Split, list[tuple[str, int]]]:
    """Each split as (file, label), in an order of which every beginning is class-balanced.

    A split that the listing lacks takes its share of each class's training images, by the seed.
    """
    splits = {split: dict(files) for split, files in listing.splits.items()}
    if train := splits.get("train"):
        for name, files in train.items():
            keys = Randomness(seed).fork("split", name).bits([len(files)], torch.device("cpu"))
            train[name] = [files[place] for place in keys.argsort(stable=True).tolist()]
        for split, share in shares.items():
            if split not in splits:
                splits[split] = _take_share(train, share, at_least=int(split == "test"))
        require_classes(train, listing.classes, "What is left for training", " Add images.")
    order: tuple[Split, ...] = ("train", "validation", "test")
    return {split: _interleaved(splits.get(split, {}), listing.classes) for split in order}


def some(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(map(_readable, names[:most])) + more


def _take_share(train: ByClass, share: float, at_least: int) -> ByClass:
    """Fractions carry over from class to class, so that small classes too add up to the share."""
    taken, owed = {}, 0.999 * bool(share)
    for name, files in train.items():
        owed += share * len(files)
        count = max(at_least, min(int(owed), len(files) - 1))
        taken[name], train[name], owed = files[:count], files[count:], max(owed - count, 0)
    return taken


def _interleaved(files: ByClass, classes: Sequence[str]) -> list[tuple[str, int]]:
    columns = [files.get(name, []) for name in classes]
    rows = itertools.zip_longest(*columns)
    return [(file, label) for row in rows for label, file in enumerate(row) if file]


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def _readable(name: str) -> str:
    """One spelling for what macOS and Linux write differently, and text for any bytes."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
