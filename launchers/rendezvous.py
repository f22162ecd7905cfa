"""How the ranks of a SLURM job find each other before the pipeline starts."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from torch.distributed import TCPStore

from launchers.records import LOCAL_TASK_VARIABLE
from pipeline.artifacts.files import write_text
from pipeline.runtime.faults import communication_errors_explained, rank_timeout

# If a rank dies, srun ends the others. Otherwise only the job's time limit ends the wait.
_WITHOUT_LIMIT = timedelta(days=7)


@contextmanager
def all_ranks_ready(port_file: Path) -> Iterator[None]:
    """Wait until every rank has got this far, however long its node took to start and copy data.

    Rank 0 listens on MASTER_PORT, or on a free port if that is 0, and writes the number to
    `port_file`. The port stays open inside this context, where PyTorch's own rendezvous uses it.
    """
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if size == 1 or LOCAL_TASK_VARIABLE in os.environ:  # In a local job, torchrun has the port.
        yield
        return
    port = int(os.environ["MASTER_PORT"])
    if rank:
        port_file.parent.mkdir(exist_ok=True)
        # Listing the folder makes NFS look again, where it would remember that a name is missing.
        while port_file not in port_file.parent.iterdir():
            time.sleep(0.5)
        port = int(port_file.read_text())
    with communication_errors_explained(connecting=True):
        store = TCPStore(
            os.environ["MASTER_ADDR"],
            port,
            is_master=rank == 0,
            timeout=timedelta(seconds=rank_timeout()),
            wait_for_workers=False,
            multi_tenant=True,
        )
        if rank == 0:
            write_text(port_file, str(store.port))
        store.set(f"ready/{rank}", "")
        store.wait([f"ready/{each}" for each in range(size)], _WITHOUT_LIMIT)
    os.environ["MASTER_PORT"] = str(store.port)
    yield
