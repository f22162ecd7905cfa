"""Checking a store's files, without every rank of every job reading all of them again."""

import hashlib
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from pipeline.artifacts.files import cache_folder, file_digest
from pipeline.artifacts.locks import locked

# Smaller files are read every time, which takes a hundredth of a second.
REMEMBERED_FROM_BYTES = 2**24
# A disk can damage a file without changing its times, so a check does not hold for ever.
TRUSTED_SECONDS = 7 * 24 * 3600
# File times are coarse on some systems, where a change soon after another would not show.
SETTLED_SECONDS = 2


def has_checksum(path: Path, checksum: str) -> bool:
    """Whether the file has this SHA-256. A pass is remembered until the file is next touched.

    Ranks that start together wait for the first one's check.
    """
    state = _state(path)
    with ExitStack() as held:
        note = None
        if path.stat().st_size >= REMEMBERED_FROM_BYTES:
            with suppress(OSError):  # On some clusters, jobs cannot write to the home folder.
                key = hashlib.sha256(f"{checksum} {state}".encode()).hexdigest()[:32]
                folder = cache_folder(f"checked/{key}")
                held.enter_context(locked(folder, patience=3600))
                note = folder / "passed"
        if note and note.exists() and time.time() - note.stat().st_mtime < TRUSTED_SECONDS:
            return True
        if file_digest(path) != checksum:
            return False
        if note and _state(path) == state and time.time() - path.stat().st_ctime > SETTLED_SECONDS:
            note.touch()
        return True


def _state(path: Path) -> tuple[int, ...]:
    """Any write changes the last of these, and no program can set it back."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
