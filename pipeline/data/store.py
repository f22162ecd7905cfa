"""The prepared store: training images for FFCV, held-out images as arrays, and a manifest.

Held-out splits are plain `.npy` files, so evaluation needs no FFCV and reads any chunk at once.
"""

from collections.abc import Generator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from pipeline.artifacts.files import (
    claim_folder,
    file_digest,
    locked,
    remove_partial_files,
    replacing,
)
from pipeline.data.dataset import Description, Labelled, MemoryDataset, Pixels, Split
from pipeline.errors import InputError

if TYPE_CHECKING:
    from pipeline.data.beton import BetonReader

MANIFEST = "manifest.json"
TRAIN_FILE = "train.beton"

_REMAKE = "Run `ncat-pipeline prepare` again with this folder as --out."


class Manifest(Description):
    files: dict[str, str]  # the SHA-256 of each; empty until all are written

    def description(self) -> Description:
        return Description(**self.model_dump(exclude={"files"}))


def is_store(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (path / TRAIN_FILE).is_file()


def require_ffcv() -> None:
    if find_spec("ffcv") is None:
        raise InputError(
            "FFCV is not installed, and a store needs it. Run ./install.sh in the checkout, or "
            "skip `prepare` and give the CIFAR-10 download itself as --data."
        )


def write_store(dataset: MemoryDataset, folder: Path) -> Description:
    require_ffcv()
    from pipeline.data.beton import write_beton

    description = dataset.description
    claim_folder(folder, MANIFEST, "a data store")
    with locked(folder):
        if not is_store(folder):
            Manifest(**description.model_dump(), files={}).write(folder / MANIFEST)
        elif (old := Manifest.read(folder / MANIFEST)).fingerprint != description.fingerprint:
            raise InputError(f"{folder} is a store of other data ({old.name}). Use another --out.")
        remove_partial_files(folder)
        with replacing(folder / TRAIN_FILE) as temporary:
            write_beton(temporary, dataset.splits["train"])
        names = [TRAIN_FILE]
        for split, part in dataset.splits.items():
            if split != "train":
                for name, array in zip(
                    _array_files(split), (part.images, part.labels), strict=True
                ):
                    with replacing(folder / name) as temporary:
                        np.save(temporary, array)
                    names.append(name)
        digests = {name: file_digest(folder / name) for name in names}
        Manifest(**description.model_dump(), files=digests).write(folder / MANIFEST)
    return description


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
        self._reader: BetonReader | None = None

    def verified(self) -> "Store":
        """Check every file now."""
        for name in list(self._unchecked):
            self._checked(name)
        return self

    def training_batches(
        self, order: np.ndarray, device: torch.device
    ) -> Generator[Pixels, None, None]:
        if self._reader is None:
            require_ffcv()
            from pipeline.data.beton import BetonReader

            self._reader = BetonReader(self._checked(TRAIN_FILE), batch_size=order.shape[1])
        return self._reader.batches(order, device)

    def held_out(self, split: Split, span: range) -> Pixels:
        images, labels = (
            np.load(self._checked(name), mmap_mode="r") for name in _array_files(split)
        )
        return Labelled(images, labels).tensors(span)

    def _checked(self, name: str) -> Path:
        path = self._folder / name
        if name in self._unchecked:
            if not path.is_file():
                raise InputError(f"{path} is missing. {_REMAKE}")
            if file_digest(path) != self._unchecked[name]:
                raise InputError(f"{path} is damaged: its checksum does not match. {_REMAKE}")
            del self._unchecked[name]
        return path


def _array_files(split: Split) -> tuple[str, str]:
    return f"{split}-images.npy", f"{split}-labels.npy"
