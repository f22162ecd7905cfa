"""Writing a store, so that it is either whole or plainly unfinished."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from rich.filesize import decimal

from pipeline.artifacts.files import claim_folder, file_digest, remove_partial_files, replacing
from pipeline.artifacts.locks import locked
from pipeline.data.contents import Contents
from pipeline.data.dataset import Description
from pipeline.data.images.base import BLOCK_BYTES
from pipeline.data.images.photographs import Jpeg
from pipeline.data.splits import Split
from pipeline.data.store.reading import (
    MANIFEST,
    SOURCES_FILE,
    TRAIN_FILE,
    Manifest,
    array_files,
    digests_file,
    has_ffcv,
    is_store,
    require_ffcv,
)
from pipeline.errors import InputError
from pipeline.runtime.progress import progress

log = logging.getLogger(__name__)

_SAME_DATA = {"name", "classes", "image_shape", "sizes", "photographs"}


def write_store(contents: Contents, folder: Path) -> Description:
    """A store that is already there is mended if it has the same images, and else left alone."""
    manifest = Manifest(**contents.description.model_dump(), files={})
    if manifest.sizes["train"] and has_ffcv():
        require_ffcv()
    claim_folder(folder, MANIFEST, "a data store")
    with locked(folder):
        old = Manifest.read(folder / MANIFEST) if is_store(folder) else manifest
        other = InputError(f"{folder} is a store of other data ({old.name}). Use another --out.")
        if old.files and old.model_dump(include=_SAME_DATA) != manifest.model_dump(
            include=_SAME_DATA
        ):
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
            if contents.unreadable is not None:
                _write_sources(contents, begin(SOURCES_FILE))
            checksums = {name: file_digest(path) for name, path in paths.items()}
        manifest = manifest.model_copy(update={"fingerprint": fingerprint, "files": checksums})
        manifest.write(folder / MANIFEST)
    return manifest.description()


def _check_space(contents: Contents, folder: Path) -> None:
    needed = int(1.02 * contents.estimate_bytes()) + BLOCK_BYTES
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The store needs about {decimal(needed)}, and {folder} has {decimal(free)} free. "
            "Make room, or use another --out."
        )
    log.info("The store will take about %s, of %s free.", decimal(needed), decimal(free))


def _write_splits(contents: Contents, begin: Callable[[str], Path]) -> str:
    """Returns the fingerprint."""
    about, fingerprint, written = contents.description, hashlib.sha256(), 0
    shape = (*about.image_shape[1:], about.image_shape[0])
    with progress("Writing", 0, sum(about.sizes.values())) as update:

        def images(split: Split) -> Iterator[np.ndarray | Jpeg]:
            nonlocal written
            for item in contents.images(split):
                fingerprint.update(item.data)
                yield item
                written += 1 if isinstance(item, Jpeg) else len(item)
                update(written, "")

        for split, size in about.sizes.items():
            labels = contents.division.labels(split)
            if split != "train" or (size and not has_ffcv()):  # Only the demo runs without FFCV.
                images_file, labels_file = array_files(split)
                np.save(begin(labels_file), labels)
                with begin(images_file).open("wb") as file:
                    header = {"descr": "|u1", "fortran_order": False, "shape": (size, *shape)}
                    npy.write_array_header_1_0(file, header)
                    file.writelines(block.data for block in images(split))
            elif size:
                from pipeline.data.store.beton import write_beton

                raw_shape = None if about.photographs else shape
                write_beton(begin(TRAIN_FILE), images(split), labels, raw_shape)
            fingerprint.update(labels.data)
            np.save(begin(digests_file(split)), contents.division.digests(split))
    return fingerprint.hexdigest()


def _write_sources(contents: Contents, path: Path) -> None:
    division = contents.division
    held_out = {"test": division.names("test"), "validation": division.names("validation")}
    left_out = {"unreadable": contents.unreadable, "copies": division.copies}
    path.write_text(json.dumps(held_out | left_out, indent=0), encoding="utf-8")
