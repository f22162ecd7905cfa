"""Python's side of runtime.c. Only a process that runs on simulated GPUs can import it."""

import ctypes
import json
import os
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.simulated_gpu.hardware import VARIABLE, Hardware

# A test may change `capture` and `faulty_gpu` while it runs.
hardware = Hardware(**json.loads(os.environ[VARIABLE]))
library = ctypes.CDLL("libcuda.so.1")
# The launches of each ATen operation so far, inside graphs and outside them.
operations = Counter()


@dataclass
class Counts:
    launches: int = 0  # Kernels and copies outside graphs. A cuDNN or cuBLAS call counts as one.
    captured_launches: int = 0
    replays: int = 0
    waits: int = 0  # How often the host waited for a GPU.
    operations: Counter = field(default_factory=Counter)


_COUNTERS = {
    name: ctypes.c_long.in_dll(library, f"simulated_{name}")
    for name in ("launches", "captured_launches", "replays", "waits")
}


def plug_in():
    """Give the runtime its hardware, of which CUDA_VISIBLE_DEVICES may hide some."""
    gpus = hardware.gpus
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = min(gpus, len(visible.replace(",", " ").split()))
    ctypes.c_int.in_dll(library, "simulated_gpus").value = gpus
    for name in ("capability", "driver", "busy_gpu"):
        ctypes.c_int.in_dll(library, f"simulated_{name}").value = getattr(hardware, name)


def contexts():
    """The GPUs on which this process has opened a context."""
    bits = ctypes.c_long.in_dll(library, "simulated_contexts").value
    return [gpu for gpu in range(hardware.gpus) if bits >> gpu & 1]


def totals():
    return {name: counter.value for name, counter in _COUNTERS.items()}


def all_launches():
    return _COUNTERS["launches"].value + _COUNTERS["captured_launches"].value


@contextmanager
def counting():
    """Yields the counts of what the block does. They are filled in when it ends."""
    counts, before, operations_before = Counts(), totals(), operations.copy()
    yield counts
    for name, total in totals().items():
        setattr(counts, name, total - before[name])
    counts.operations = operations - operations_before


@contextmanager
def dry_run():
    library.simulated_set_dry(1)
    try:
        yield
    finally:
        library.simulated_set_dry(0)
