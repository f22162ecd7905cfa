"""Progress with the time left: a bar on a terminal, and plain lines anywhere else."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from rich import get_console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from pipeline.artifacts.files import Record

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30
# A launcher sets this variable to the file in which it wants the progress recorded.
PROGRESS_VARIABLE = "NCAT_PROGRESS_FILE"

Update = Callable[[int, str], None]


class ProgressRecord(Record):
    """How far a job has come, for programs that watch it."""

    label: str
    done: int
    total: int
    seconds_left: int | None

    @property
    def time_left(self) -> str:
        """The end of a sentence, such as ", 0:04:10 left". It is empty until that is known."""
        return "" if self.seconds_left is None else f", {timedelta(seconds=self.seconds_left)} left"


@contextmanager
def progress(label: str, done: int, total: int, *, visible: bool = True) -> Iterator[Update]:
    """Yield a function that takes the count done so far, and a note to show beside it."""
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
            # The pace is measured from the first update, since start-up comes before it.
            first = first or (count, now)
            pace = (now - first[1]) / max(count - first[0], 1)
            left = round(pace * (total - count)) if pace else None
            record = ProgressRecord(label=label, done=count, total=total, seconds_left=left)
            if path := os.environ.get(PROGRESS_VARIABLE):
                with suppress(OSError):  # On a full disk, the next save reports the error.
                    record.write(Path(path))
            last_line = now if pace else last_line
            # Where the bar is shown, the line goes only to the log file.
            level = logging.DEBUG if on_terminal else logging.INFO
            log.log(level, "%s %d/%d%s. %s", label, count, total, record.time_left, note)

    if bar.disable:
        yield update
    else:
        with bar:
            yield update
