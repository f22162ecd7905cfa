"""A copy of the data on a node's own disk."""

import logging
import os
import shutil
from pathlib import Path

from pipeline.artifacts.locks import locked
from pipeline.errors import InputError

log = logging.getLogger("pipeline.job")


def copy_to_node(data: Path, place: str, fingerprint: str) -> Path:
    """Return the node's copy. The first rank to arrive makes it, and later jobs use it too."""
    expanded = os.path.expandvars(place)
    if "$" in expanded:
        raise InputError(f"stage_data_to is {place}, but this node does not set that variable.")
    folder = Path(expanded).expanduser() / f"ncat-data-{os.getuid()}" / fingerprint[:16]
    folder.mkdir(parents=True, exist_ok=True)
    copy, partial = folder / "data" / data.name, folder / "partial"
    with locked(folder, patience=24 * 3600):
        if not copy.exists():
            log.info("Copying the data to %s.", copy)
            shutil.rmtree(partial, ignore_errors=True)
            # Permissions are not copied, as a read-only copy could not be moved or deleted.
            for path in data.rglob("*") if data.is_dir() else [data]:
                if path.is_file():
                    target = partial / path.relative_to(data.parent)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, target)
            copy.parent.mkdir(exist_ok=True)
            (partial / data.name).rename(copy)
    return copy
