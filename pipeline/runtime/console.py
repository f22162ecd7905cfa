"""Standard output and standard error, whose reader may go away while a command runs."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

# From a closed pipe, a closed terminal and a closed socket.
_READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET)


class _DetachableStream:
    """A text stream that sends its output to /dev/null once nobody reads it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._detaching():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._detaching():
            self._stream.flush()

    @contextmanager
    def _detaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _READER_IS_GONE:
                raise
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def closed_output_ignored() -> Iterator[None]:
    """Let the command go on when its terminal closes, or when it is piped into `head`."""
    out, errors = _DetachableStream(sys.stdout), _DetachableStream(sys.stderr)
    with redirect_stdout(out), redirect_stderr(errors):
        try:
            yield
        finally:
            out.flush()
