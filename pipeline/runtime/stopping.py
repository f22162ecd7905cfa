"""Requests to stop. A signal only sets a flag, so that the job stops where it can resume."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from pipeline.errors import Stopped

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2, signal.SIGHUP)

_first_parent = os.getppid()


class StopRequest:
    """Whether this process has been asked to stop. Long jobs look at it between steps."""

    def __init__(self) -> None:
        self._signalled = False

    @property
    def is_set(self) -> bool:
        # A killed torchrun leaves its workers running, and they would hold the run's lock.
        orphaned = "TORCHELASTIC_RUN_ID" in os.environ and os.getppid() != _first_parent
        return self._signalled or orphaned

    def check(self) -> None:
        if self.is_set:
            raise Stopped("Stopped. Run the same command to continue.")

    def handle(self, number: int, _frame: FrameType | None) -> None:
        if self._signalled and number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self._signalled = True


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Turn the signals that would end the process into a request to stop."""
    request = StopRequest()
    previous = {number: signal.signal(number, request.handle) for number in SIGNALS}
    if previous[signal.SIGHUP] == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Under nohup, the user wants it to go on.
    # A launcher may hold the signals back until there is a handler.
    held_back = signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    try:
        yield request
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, held_back)
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def hangups_ignored() -> Iterator[None]:
    """Let work that cannot be saved halfway go on when its terminal closes, as nohup would."""
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)
