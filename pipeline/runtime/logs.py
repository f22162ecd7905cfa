"""Sends log messages to the console, and to a run's log file."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich import get_console
from rich.text import Text

_root = logging.getLogger("pipeline")


class _ConsoleHandler(logging.Handler):
    """Prints through rich, which keeps messages above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            text = Text(f"Warning: {record.getMessage()}", style="bold yellow")
        else:
            text = Text(record.getMessage())
        get_console().print(text, soft_wrap=True)


def log_to_console() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Batch jobs often run in a locale that has no ℓ or λ.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    _root.setLevel(logging.DEBUG)
    _root.handlers, _root.propagate = [_ConsoleHandler(logging.INFO)], False


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8")
    logging.raiseExceptions = False  # On a full disk, the next save says so once and clearly.
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    _root.addHandler(handler)
    try:
        yield
    finally:
        _root.removeHandler(handler)
        with suppress(OSError):
            handler.close()
