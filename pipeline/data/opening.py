"""From the path that a user gives as `--data` to a data set."""

import os
from pathlib import Path

from pipeline.data.dataset import Dataset
from pipeline.data.sources.cifar import read_cifar10
from pipeline.data.store.reading import Store, is_store
from pipeline.errors import InputError


def open_dataset(path: Path) -> Dataset:
    """A prepared store, or the CIFAR-10 download as a folder or an archive.

    Where NCAT_DATA_COPY names a copy of it, such as one on a node's own disk, that is read.
    """
    return read_dataset(Path(os.environ.get("NCAT_DATA_COPY") or path))


def read_dataset(path: Path) -> Dataset:
    if not path.exists():
        raise InputError(
            f"There is no data at {path}. Check the path, or run `ncat-pipeline prepare`."
        )
    return Store(path) if is_store(path) else read_cifar10(path)
