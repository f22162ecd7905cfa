"""Writing a store, so that it is whole or plainly unfinished."""

import hashlib
import itertools
import json
import logging
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from rich.filesize import decimal

from pipeline.artifacts.files import (
    claim_folder,
    file_digest,
    remove_partial_files,
    replacing,
)
from pipeline.artifacts.locks import locked
from pipeline.data.dataset import Description, MemoryDataset, Split
from pipeline.data.sources.pictures import Jpeg
from pipeline.data.store.reading import (
    MANIFEST,
    TRAIN_FILE,
    Manifest,
    array_files,
    has_ffcv,
    is_store,
)
from pipeline.errors import InputError
from pipeline.runtime.progress import progress

log = logging.getLogger(__name__)

SOURCES_FILE = "sources.json"
_PAGE = 2**23  # FFCV writes whole pages


@dataclass(frozen=True)
class Contents:
    """What a store is written from. The images come one at a time."""

    name: str
    classes: list[str]
    image_shape: tuple[int, int, int]
    labels: Mapping[Split, np.ndarray]
    images: Callable[[Split], Iterable[np.ndarray | Jpeg]]
    training_bytes: int  # an estimate
    photographs: bool = False
    files: Mapping[str, list[str]] | None = None  # where held-out images came from, in order

    @classmethod
    def of(cls, dataset: MemoryDataset) -> "Contents":
        splits, about = dataset.splits, dataset.description
        return cls(
            about.name,
            about.classes,
            about.image_shape,
            {split: part.labels for split, part in splits.items()},
            lambda split: splits[split].images,
            splits["train"].images.nbytes,
        )


def write_store(contents: Contents, folder: Path) -> Description:
    """A store that is there already is mended if it is of the same images, and else left alone."""
    sizes = {split: len(labels) for split, labels in contents.labels.items()}
    about = {
        key: getattr(contents, key) for key in ("name", "classes", "image_shape", "photographs")
    }
    manifest = Manifest(**about, sizes=sizes, fingerprint="", files={})
    claim_folder(folder, MANIFEST, "a data store")
    with locked(folder):
        old = Manifest.read(folder / MANIFEST) if is_store(folder) else manifest
        other = InputError(f"{folder} is a store of other data ({old.name}). Use another --out.")
        if old.files and old.model_copy(update={"fingerprint": "", "files": {}}) != manifest:
            raise other
        remove_partial_files(folder)
        _check_space(contents, folder)
        if not old.files:
            manifest.write(folder / MANIFEST)
        with ExitStack() as unfinished:
            paths: dict[str, Path] = {}

            def begin(name: str) -> Path:
                return paths.setdefault(name, unfinished.enter_context(replacing(folder / name)))

            fingerprint = _write_splits(contents, begin)
            if old.files and old.fingerprint != fingerprint:
                raise other
            digests = {name: file_digest(path) for name, path in paths.items()}
        manifest = manifest.model_copy(update={"fingerprint": fingerprint, "files": digests})
        manifest.write(folder / MANIFEST)
    return manifest.description()


def _check_space(contents: Contents, folder: Path) -> None:
    held_out = len(contents.labels["validation"]) + len(contents.labels["test"])
    needed = 1.02 * contents.training_bytes + held_out * math.prod(contents.image_shape) + _PAGE
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The store needs about {decimal(int(needed))}, and {folder} has {decimal(free)} free. "
            "Make room, or use another --out."
        )
    log.info("The store will take about %s, of %s free.", decimal(int(needed)), decimal(free))


def _write_splits(contents: Contents, begin: Callable[[str], Path]) -> str:
    """Returns the fingerprint."""
    digest, written = hashlib.sha256(), itertools.count(1)
    shape = (*contents.image_shape[1:], contents.image_shape[0])
    with progress("Writing", 0, sum(map(len, contents.labels.values()))) as update:

        def images(split: Split) -> Iterator[np.ndarray | Jpeg]:
            for image in contents.images(split):
                digest.update(image.data)
                yield image
                update(next(written), "")

        for split, labels in contents.labels.items():
            if split != "train" or (len(labels) and not has_ffcv()):  # Only the demo gets so far.
                images_file, labels_file = array_files(split)
                np.save(begin(labels_file), labels)
                with begin(images_file).open("wb") as file:
                    header = {
                        "descr": "|u1",
                        "fortran_order": False,
                        "shape": (len(labels), *shape),
                    }
                    npy.write_array_header_1_0(file, header)
                    file.writelines(image.data for image in images(split))
            elif len(labels):
                from pipeline.data.store.beton import write_beton

                raw_shape = None if contents.photographs else shape
                write_beton(begin(TRAIN_FILE), images(split), labels, raw_shape)
            digest.update(labels.data)
    if contents.files:
        begin(SOURCES_FILE).write_text(json.dumps(contents.files, indent=0), encoding="utf-8")
    return digest.hexdigest()
