"""How PyTorch's CPU threads wait for each other."""

import os


def limit_thread_spinning() -> None:
    """Make a waiting thread sleep after a short spin. Call this before torch is imported.

    By default OpenMP spins for milliseconds after every operation. When other programs use the
    cores, that spinning keeps out the very thread that it waits for, and a command takes tens of
    times as long. The short spin that remains is enough to bridge two operations on idle cores.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
