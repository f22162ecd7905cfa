"""The prepared store: training images for FFCV, held-out images as arrays, and a manifest.

Held-out splits are plain `.npy` files, so evaluation needs no FFCV and reads any chunk at once.
"""

from collections.abc import Generator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from pipeline.artifacts.files import file_digest
from pipeline.data.dataset import Description, Labelled, MemoryDataset, Pixels, Split
from pipeline.data.loading.crops import Crops
from pipeline.errors import InputError

if TYPE_CHECKING:
    from pipeline.data.loading.jpeg import JpegReader
    from pipeline.data.store.beton import BetonReader

MANIFEST = "manifest.json"
TRAIN_FILE = "train.beton"

_REMAKE = "Run `ncat-pipeline prepare` again with this folder as --out."


class Manifest(Description):
    files: dict[str, str]  # the SHA-256 of each; empty until all are written

    def description(self) -> Description:
        return Description(**self.model_dump(exclude={"files"}))


def is_store(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (path / TRAIN_FILE).is_file()


def has_ffcv() -> bool:
    return find_spec("ffcv") is not None


def require_ffcv() -> None:
    if not has_ffcv():
        raise InputError(
            "FFCV is not installed, and a store needs it. Run ./install.sh in a checkout of "
            "ncat-pipeline, or for CIFAR-10 skip `prepare` and give the download itself as --data."
        )


class Store:
    """Each file is checked before its first use: FFCV reads a damaged one without complaint."""

    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder} has no {MANIFEST}. Prepare the data again in a new folder.")
        manifest = Manifest.read(folder / MANIFEST)
        if not manifest.files:
            raise InputError(f"The store {folder} was never finished. {_REMAKE}")
        self.description = manifest.description()
        self._folder, self._unchecked = folder, dict(manifest.files)
        self._reader: BetonReader | JpegReader | None = None

    def verified(self) -> "Store":
        """Check every file now."""
        for name in list(self._unchecked):
            self._checked(name)
        return self

    def training_batches(
        self, order: np.ndarray, crops: Crops, device: torch.device
    ) -> Generator[Pixels, None, None]:
        if self._as_arrays:
            return self._as_arrays.training_batches(order, crops, device)
        self._reader = self._reader or self._open_reader(order.shape[1])
        return self._reader.batches(order, crops, device)

    def held_out(self, split: Split, span: range) -> Pixels:
        return self._arrays(split).tensors(span)

    @cached_property
    def _as_arrays(self) -> MemoryDataset | None:
        """The demo's store, where it was written without FFCV."""
        if not (self._folder / array_files("train")[0]).exists():
            return None
        splits = {
            split: self._arrays(split)[np.arange(size)]
            for split, size in self.description.sizes.items()
        }
        return MemoryDataset(self.description.name, self.description.classes, splits)

    def _arrays(self, split: Split) -> Labelled:
        images, labels = (
            np.load(self._checked(name), mmap_mode="r") for name in array_files(split)
        )
        return Labelled(images, labels)

    def _open_reader(self, batch_size: int) -> "BetonReader | JpegReader":
        require_ffcv()
        if self.description.photographs:
            from pipeline.data.loading.jpeg import JpegReader

            return JpegReader(self._checked(TRAIN_FILE), side=self.description.image_shape[1])
        from pipeline.data.store.beton import BetonReader

        return BetonReader(self._checked(TRAIN_FILE), batch_size)

    def _checked(self, name: str) -> Path:
        path = self._folder / name
        if name in self._unchecked:
            if not path.is_file():
                raise InputError(f"{path} is missing. {_REMAKE}")
            if file_digest(path) != self._unchecked[name]:
                raise InputError(f"{path} is damaged: its checksum does not match. {_REMAKE}")
            del self._unchecked[name]
        return path


def array_files(split: Split) -> tuple[str, str]:
    return f"{split}-images.npy", f"{split}-labels.npy"
