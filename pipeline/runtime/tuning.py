"""Settings of the whole process, for commands that pass batch after batch through a network."""

import ctypes
import platform

import torch

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def tune_process(device: torch.device) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # Evaluation turns it off again.
    elif platform.libc_ver()[0] == "glibc":
        # Keep freed activations for the next pass. By default they go back to the system, and
        # every pass pays for tens of thousands of page faults.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
