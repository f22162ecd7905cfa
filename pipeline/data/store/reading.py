"""The prepared store: training images for FFCV, held-out images as arrays, and a manifest.

The held-out splits are plain `.npy` files, so evaluation needs no FFCV and can read any chunk.
"""

import json
from collections.abc import Generator
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from pipeline.data.dataset import Description, MemoryDataset, Pixels, as_tensors
from pipeline.data.images.digests import image_digests
from pipeline.data.loading.crops import Crops
from pipeline.data.splits import Labelled, Split
from pipeline.data.store.checksums import has_checksum
from pipeline.errors import InputError

if TYPE_CHECKING:
    from pipeline.data.loading.jpeg import JpegReader
    from pipeline.data.store.beton import BetonReader

MANIFEST = "manifest.json"
TRAIN_FILE = "train.beton"
SOURCES_FILE = "sources.json"

_REMAKE = "Run `ncat-pipeline prepare` again with this folder as --out."


class Manifest(Description):
    files: dict[str, str]  # the SHA-256 of each file; empty until all of them are written

    def description(self) -> Description:
        fields = self.model_dump(exclude={"files"})
        if self.format == 1:  # It had three sources, and only their names said which were official.
            fields["official"] = self.name == "cifar10" or self.name.startswith("imagenet")
        return Description(**fields)


def is_store(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (path / TRAIN_FILE).is_file()


def has_ffcv() -> bool:
    return find_spec("ffcv") is not None


def require_ffcv() -> None:
    way = (
        "Run ./install.sh in a checkout of ncat-pipeline. A small data set needs no store: "
        "give its own files as --data."
    )
    if not has_ffcv():
        raise InputError(f"FFCV is not installed, and a store needs it. {way}")
    try:
        import_module("pipeline.data.store.beton")
    except (ImportError, OSError) as error:
        raise InputError(
            f"FFCV is installed, but it does not load on this machine: {error}. It needs the "
            f"OpenCV and libturbojpeg libraries that it was built with, on every node. {way}"
        ) from None


class Store:
    """Each file is checked before its first use, as FFCV reads a damaged one without complaint."""

    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder} has no {MANIFEST}. Prepare the data again in a new folder.")
        manifest = Manifest.read(folder / MANIFEST)
        if not manifest.files:
            raise InputError(f"The store {folder} was never finished. {_REMAKE}")
        self.description = manifest.description()
        self._folder, self._files, self._unchecked = folder, manifest.files, set(manifest.files)
        self._reader: BetonReader | JpegReader | None = None

    def verified(self) -> "Store":
        """Check every file now."""
        for name in self._files:
            self._checked(name)
        return self

    def training_batches(
        self, order: np.ndarray, crops: Crops, device: torch.device
    ) -> Generator[Pixels, None, None]:
        if TRAIN_FILE not in self._files:
            return self._in_memory.training_batches(order, crops, device)
        self._reader = self._reader or self._open_reader(order.shape[1])
        return self._reader.batches(order, crops, device)

    def held_out(self, split: Split, span: range) -> Pixels:
        return as_tensors(self._arrays(split), span)

    def digests(self, split: Split) -> np.ndarray | None:
        if digests_file(split) in self._files:
            return np.load(self._checked(digests_file(split)))
        # A store of format 1 has none, but they can be worked out if it kept the images' pixels.
        if self.description.photographs:
            return None
        if array_files(split)[0] in self._files:
            return image_digests(self._arrays(split).images)
        if not self.description.sizes[split]:
            return np.empty(0, np.uint64)
        require_ffcv()
        from pipeline.data.store.beton import stored_arrays

        return image_digests(stored_arrays(self._checked(TRAIN_FILE)))

    def test_files(self) -> list[str]:
        """The file that each test image came from, if the source had files."""
        if SOURCES_FILE not in self._files:
            return []
        return json.loads(self._checked(SOURCES_FILE).read_bytes())["test"]

    @cached_property
    def _in_memory(self) -> MemoryDataset:
        """The demo's store has its training images as arrays, where there is no FFCV."""
        splits = {
            split: self._arrays(split)[np.arange(size)]
            for split, size in self.description.sizes.items()
        }
        return MemoryDataset(self.description.name, self.description.classes, splits)

    def _arrays(self, split: Split) -> Labelled:
        images, labels = (
            np.asarray(np.load(self._checked(name), mmap_mode="r")) for name in array_files(split)
        )
        return Labelled(images, labels)

    def _open_reader(self, batch_size: int) -> "BetonReader | JpegReader":
        require_ffcv()
        if self.description.photographs:
            from pipeline.data.loading.jpeg import JpegReader

            return JpegReader(self._checked(TRAIN_FILE), *self.description.image_shape[:2])
        from pipeline.data.store.beton import BetonReader

        return BetonReader(self._checked(TRAIN_FILE), batch_size)

    def _checked(self, name: str) -> Path:
        path = self._folder / name
        if name in self._unchecked:
            if not path.is_file():
                raise InputError(f"{path} is missing. {_REMAKE}")
            if not has_checksum(path, self._files[name]):
                raise InputError(f"{path} is damaged: its checksum does not match. {_REMAKE}")
            self._unchecked.remove(name)
        return path


def array_files(split: Split) -> tuple[str, str]:
    return f"{split}-images.npy", f"{split}-labels.npy"


def digests_file(split: Split) -> str:
    return f"{split}-digests.npy"
