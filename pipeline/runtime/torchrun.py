"""Starting ranks on this machine."""

import sys


def torchrun_command(ranks: int) -> list[str]:
    """The start of a torchrun command. It uses loopback, as the machine may have no network."""
    return [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]
