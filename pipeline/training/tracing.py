"""A profiler trace of a few steps, for Perfetto or chrome://tracing."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

from pipeline.artifacts.files import replacing
from pipeline.runtime.world import World

log = logging.getLogger(__name__)

STEPS = 6


@contextmanager
def tracing(
    first: int | None, steps: range, folder: Path, world: World
) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. Rank 0 is traced, from after step `first`."""
    if first is None or not world.is_main:
        yield lambda: None
        return
    if first >= steps.stop:
        log.warning(
            f"train.profile_at={first}, but the run has {steps.stop} steps. No trace is made."
        )
        yield lambda: None
        return

    def save(profile: profiler.profile) -> None:
        with replacing(folder / "trace.json") as temporary:
            profile.export_chrome_trace(str(temporary))
        log.info("Wrote the profiler's trace to %s.", folder / "trace.json")

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it calls the lack of a GPU an error.
    schedule = profiler.schedule(
        wait=max(first - steps.start - 1, 0), warmup=1, active=STEPS, repeat=1
    )
    with profiler.profile(schedule=schedule, on_trace_ready=save, record_shapes=True) as profile:
        yield profile.step
