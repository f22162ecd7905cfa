"""NumPy arrays, in an `.npz` file or a folder of `.npy` files, named as MedMNIST or Keras does."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError

import numpy as np

from pipeline.data.names import readable, some, split_in, with_test_split, words_in
from pipeline.data.sources.archives import refuse_web_page
from pipeline.data.sources.base import Source
from pipeline.data.sources.labels import number_labels
from pipeline.data.splits import ImageSet, Labelled, Split
from pipeline.errors import InputError

_ROLES = dict.fromkeys(("images", "image", "imgs", "img", "x", "data"), "images")
_ROLES |= dict.fromkeys(("labels", "label", "targets", "target", "y"), "labels")
_CLASSES = ("classes", "class_names")


class Arrays(Source):
    name = "arrays"
    options = ("validation_share", "test_share", "seed", "keep_copies", "channels", "pixel_range")

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.suffix == ".npz" or any(_role(file.stem) for file in path.glob("*.npy"))

    def read(self, path: Path) -> ImageSet:
        arrays = _load(path)
        names = with_test_split(_names_by_split(arrays, path))
        given = next(
            (arrays[name].astype(str).ravel() for name in _CLASSES if name in arrays), None
        )
        classes, labels = number_labels(
            {split: arrays[name] for split, (_, name) in names.items()},
            None if given is None else given.tolist(),
            str(path),
        )
        splits = {
            split: Labelled(np.atleast_1d(arrays[name]), labels[split])
            for split, (name, _) in names.items()
        }
        return ImageSet(f"arrays-{readable(path.resolve().stem)}", classes, splits)


def _role(name: str) -> str | None:
    """Whether an array holds images or labels, by its name. `train_data_labels` are labels."""
    return max((_ROLES[word] for word in words_in(name) if word in _ROLES), default=None)


def _names_by_split(names: Iterable[str], path: Path) -> dict[Split, tuple[str, str]]:
    """The names of each split's images and labels. Those that name no split are all the data."""
    found: dict[tuple[Split, str], list[str]] = {}
    for name in names:
        if role := _role(name):
            found.setdefault((split_in(name) or "train", role), []).append(name)
    splits = dict.fromkeys(split for split, _ in found)
    if len(found) < max(2, 2 * len(splits)) or any(len(each) > 1 for each in found.values()):
        raise InputError(
            f"{path} should have one array of images and one of labels for each split, named as "
            f"train_images and train_labels, or x_train and y_train. It has: {some(sorted(names))}."
        )
    return {split: (found[split, "images"][0], found[split, "labels"][0]) for split in splits}


def _load(path: Path) -> dict[str, np.ndarray]:
    """A folder's arrays are mapped. An `.npz` is read whole, which verifies its checksums."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Name an .npz file, or a folder of .npy files.")
    file, arrays = path, dict[str, np.ndarray]()
    try:
        if path.is_dir():
            for file in sorted(path.glob("[!.]*.npy")):
                is_used = _role(file.stem) or file.stem in _CLASSES
                arrays[file.stem] = np.load(file, mmap_mode="r") if is_used else np.empty(0)
            return arrays
        with path.open("rb") as opened:
            refuse_web_page(opened.read(64), path)
            archive = np.lib.npyio.NpzFile(opened)
            for name in archive:
                is_used = _role(name) or name in _CLASSES
                arrays[name] = np.asarray(archive[name]) if is_used else np.empty(0)
        return arrays
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Unzip it, and name the folder.") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, TokenError, NotImplementedError):
        raise InputError(
            f"{file} is damaged or cut short, or does not hold plain arrays. Python objects are "
            "not read, because they could run code. Save the arrays with numpy.savez."
        ) from None
