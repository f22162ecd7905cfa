"""Progress with the time left: a bar on a terminal, and plain lines anywhere else."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import get_console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30

Update = Callable[[int, str], None]


@contextmanager
def progress(label: str, done: int, total: int, *, visible: bool = True) -> Iterator[Update]:
    """Yields a function that takes the count done so far, and a note to show beside it."""
    on_terminal = get_console().is_terminal
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[note]}", markup=False),
        refresh_per_second=2,
        speed_estimate_period=24 * 3600,
        disable=not (visible and on_terminal),
    )
    task = bar.add_task(label, total=total, completed=done, note="")
    bar.advance(task, 0)
    first: tuple[int, float] | None = None
    last_line = -float("inf")

    def update(count: int, note: str) -> None:
        nonlocal first, last_line
        if not bar.disable:
            bar.update(task, completed=count, note=note)
        now = time.monotonic()
        due = now - last_line >= SECONDS_BETWEEN_LINES or count == total
        if visible and due and count > done:
            # From the first update on: the time before it went into starting up.
            first = first or (count, now)
            pace = (now - first[1]) / max(count - first[0], 1)
            left = f", {timedelta(seconds=round(pace * (total - count)))} left" if pace else ""
            last_line = now if pace else last_line
            # Where the bar is shown, the line goes only to the log file.
            level = logging.DEBUG if on_terminal else logging.INFO
            log.log(level, "%s %d/%d%s. %s", label, count, total, left, note)

    if bar.disable:
        yield update
    else:
        with bar:
            yield update
