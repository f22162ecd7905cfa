"""From the path that a user gives as `--data` to a data set."""

import itertools
import logging
import os
from pathlib import Path

from pipeline.data.contents import make_contents
from pipeline.data.dataset import Dataset
from pipeline.data.sources import SOURCES
from pipeline.data.store.reading import Store, is_store
from pipeline.errors import InputError

log = logging.getLogger(__name__)

MOST_BYTES_IN_MEMORY = 4 * 10**9


def open_dataset(path: Path) -> Dataset:
    """If NCAT_DATA_COPY names a copy of the data, such as one on a node's disk, that is read."""
    return read_dataset(Path(os.environ.get("NCAT_DATA_COPY") or path))


def read_dataset(path: Path) -> Dataset:
    """A prepared store, or the files of a small data set, which are then held in memory."""
    if not path.exists():
        raise InputError(
            f"There is no data at {path}. Check the path, or run `ncat-pipeline prepare`."
        )
    if is_store(path):
        return Store(path)
    kinds = (kind for kind in SOURCES.built_in.values() if kind.recognises(path))
    # Looking through an archive is slow, so the first data set that is found there is taken.
    found = list(itertools.islice(kinds, 1 if path.is_file() else None))
    if not found:
        raise InputError(
            f"{path} holds neither a prepared store nor the files of a data set that is read "
            "directly. Make a store with `ncat-pipeline prepare`, and name its --out folder."
        )
    if len(found) > 1:
        raise InputError(
            f"{path} holds several data sets ({', '.join(kind.name for kind in found)}). Name the "
            "folder or the archive of one."
        )
    contents = make_contents(found[0]().read(path))
    if contents.description.photographs or contents.estimate_bytes() > MOST_BYTES_IN_MEMORY:
        raise InputError(
            f"The images in {path} differ in size, or are too many to hold in memory. Make a store "
            f"with `ncat-pipeline prepare {found[0].name}`."
        )
    for remark in contents.division.remarks:
        log.info(remark)
    return contents.in_memory()
