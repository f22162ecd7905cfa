"""People's own images, with one folder for each class."""

import logging
from collections import Counter
from pathlib import Path

from pipeline.data.names import (
    SPLIT_NAMES,
    in_natural_order,
    readable,
    some,
    split_in,
    with_test_split,
)
from pipeline.data.sources.base import Source
from pipeline.data.sources.layouts import (
    ByClass,
    differ_only_in_numbers,
    images_by_class,
    in_turns,
    require_classes,
    split_folders,
    subfolders,
)
from pipeline.data.splits import SPLITS, ImageSet, Split
from pipeline.errors import InputError

log = logging.getLogger(__name__)


class Folder(Source):
    """`train/<class>/` with `val/`, `test/` or both, or else just one level of class folders."""

    name = "folder"

    class Settings(Source.Settings):
        nested: bool = False  # The top folders are the classes, whatever folders they hold.
        alphabetical: bool = False  # Labels follow the names as text, as torchvision's do.

    def check_paths(self, path: Path, out: Path) -> None:
        if out.resolve().is_relative_to(path.resolve()):
            raise InputError(
                f"--out {out} is inside --source, where it would be taken for a class."
            )

    def read(self, path: Path) -> ImageSet:
        root = path.resolve()
        places = _places(root)
        splits = {split: images_by_class(root, folders) for split, folders in places.items()}
        in_order = sorted if self.settings.alphabetical else in_natural_order
        classes, first = in_order(splits["train"]), places["train"][0]
        if len(classes) < 2:
            raise InputError(
                f"{first} has {len(classes)} class folder(s). Put each class's images in a folder "
                "of its own, under train/ or directly under --source."
            )
        if not self.settings.nested:
            _check_classes_are_clear(splits["train"], len(first.relative_to(root).parts), first)
        for split, files in splits.items():
            if strangers := sorted(set(files) - set(classes)):
                raise InputError(
                    f"{places[split][0]} has classes that train/ lacks: {some(strangers)}."
                )
            require_classes(files, classes, places[split][0])
        if classes != sorted(classes):
            log.info(
                f"Labels follow the numbers in the classes' names: {some(classes, 12)}. For a "
                "model that was trained with torchvision's ImageFolder, add --alphabetical."
            )
        listed = {split: in_turns(root, files, classes) for split, files in splits.items()}
        return ImageSet(f"folder-{readable(root.name)}", classes, listed, ordered=False)


def _places(root: Path) -> dict[Split, list[Path]]:
    """For each split, the folders that hold its class folders."""
    folders = subfolders(root)
    if not _has_splits(folders):
        # An archive often unpacks into one more folder.
        is_wrapper = len(folders) == 1 and subfolders(folders[0]) and not folders[0].is_symlink()
        return _places(folders[0]) if is_wrapper else {"train": [root]}
    places = {split: found for split in SPLITS if (found := split_folders(root, split))}
    if "train" not in places:
        raise InputError(
            f"{root} has {some([found[0].name for found in places.values()])}, but no train/. Add "
            "it. For evaluation alone, name the folder of the classes, and add --test-share 1."
        )
    used = {place.relative_to(root).parts[0] for found in places.values() for place in found}
    if others := [folder.name for folder in folders if folder.name not in used]:
        log.warning(f"Left out the folder(s) beside the splits in {root}: {some(others)}.")
    return with_test_split(places)


def _has_splits(folders: list[Path]) -> bool:
    """Classes may have such names too, as `train` and `test tube` do, but hold no folders."""
    named = [folder for folder in folders if split_in(folder.name)]
    nested = [folder for folder in named if subfolders(folder)]
    if any(folder.name.lower() in SPLIT_NAMES for folder in nested):
        return True
    kinds = {split_in(folder.name) for folder in named}
    return 2 * len(named) >= len(folders) and bool(nested or len(kinds) > 1)


def _check_classes_are_clear(files: ByClass, depth: int, place: Path) -> None:
    """Refuse top folders that hold only folders, if those look more like the classes."""
    inner = {}
    for name, paths in files.items():
        parts = [path.split("/")[depth + 1 :] for path in paths]
        if all(len(part) > 1 for part in parts) and len(names := {part[0] for part in parts}) > 1:
            inner[name] = names
    counts = Counter(name for names in inner.values() for name in names)
    are_parts = differ_only_in_numbers(files) and not all(name.isdecimal() for name in files)
    if sum(count > 1 for count in counts.values()) > 1 or (
        inner.keys() == files.keys() and are_parts
    ):
        raise InputError(
            f"The classes in {place} could be its folders ({some(list(files), 3)}) "
            f"or the folders inside them ({some(sorted(counts), 3)}). If they are the outer ones, "
            "add --nested. Otherwise, arrange the images as train/CLASS/ and test/CLASS/."
        )
    if inner.keys() == files.keys():
        log.warning(
            f"The classes are taken to be {some(list(files), 3)}, and not the folders inside them."
        )
