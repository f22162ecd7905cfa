"""Locks between jobs, which may run on different nodes and on any shared file system."""

import errno
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, LeaseCompromise, SoftFileLease, Timeout

from pipeline.errors import InputError

log = logging.getLogger(__name__)

LOCK_NAME, LEASE_NAME = ".lock", ".lease.lock"
LEASE_SECONDS = 30.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def lease(path: Path, on_loss: Callable[[LeaseCompromise], None] | None = None) -> SoftFileLease:
    """A lock that needs no support from the file system: a file that its holder keeps touching.

    If the holder has died, the lock is free at once on the same node. From another node, it is free
    once this object has seen the file unchanged for `LEASE_SECONDS`, so keep it between tries.
    """
    return SoftFileLease(
        path,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 10,
        on_compromise=on_loss,
    )


@contextmanager
def locked(folder: Path, patience: float = 5) -> Iterator[None]:
    """Keep other jobs out of the folder, waiting `patience` seconds for one that is in it.

    This takes two locks. The lease works where flock is missing or does not reach other nodes, as
    on some Lustre and NFS mounts. The flock protects a suspended job, whose lease runs out.
    """
    refusal = f"Another job is working in {folder}. Let it finish, stop it, or use another --out."
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder / LOCK_NAME, patience, fallback_to_soft=False))
        except Timeout:
            raise InputError(
                f"{refusal} If that job's node has crashed, delete {folder / LOCK_NAME}."
            ) from None
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
        try:
            folder_lease = lease(folder / LEASE_NAME, _exit_if_replaced)
            held.enter_context(folder_lease.acquire(patience + LEASE_SECONDS))
        except Timeout:
            raise InputError(refusal) from None
        yield


def _exit_if_replaced(loss: LeaseCompromise) -> None:
    """Exit without saving, because a save would overwrite the newer work of another job."""
    if loss.reason != "refresh-failed":
        log.warning(
            f"This job ends here, because its lock {loss.lock_file} was deleted, "
            "or was taken by another job while this one was suspended."
        )
        os._exit(1)
