"""Turns the errors of PyTorch, NCCL and gloo into messages that say what to do."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import InputError, LostContact, PipelineError

TIMEOUT_VARIABLE, USUAL_TIMEOUT = "NCAT_RANK_TIMEOUT", "600"

_COMMUNICATION = re.compile(r"gloo|NCCL|Connection (closed|reset)|Dist\w*Error", re.IGNORECASE)
_OTHER_RANK_IS_GONE = re.compile(
    r"connection (was likely )?(closed|reset)|broken pipe|timed out|timeout|ncclRemoteError",
    re.IGNORECASE,
)
_NO_ROUTE = re.compile(r"connect|unreachable|no route|address|interface", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|bad_alloc")


def rank_timeout() -> int:
    """The number of seconds that a rank waits for the others."""
    text = os.environ.get(TIMEOUT_VARIABLE, USUAL_TIMEOUT).strip()
    if not (text.isdecimal() and int(text)):
        raise InputError(f"{TIMEOUT_VARIABLE} is {text}. Give it in seconds, such as 600.")
    return int(text)


@contextmanager
def communication_errors_explained(*, connecting: bool = False) -> Iterator[None]:
    """Tell another rank's death from a fault on this one, and keep the cause that NCCL gives."""
    try:
        yield
    except RuntimeError as error:
        if not (connecting or _COMMUNICATION.search(repr(error))):
            raise
        cause = _cause(error)
        if "/dev/shm" in cause:
            way_out = "Free or enlarge /dev/shm on this node, or set NCCL_SHM_DISABLE=1."
        elif not connecting and _OTHER_RANK_IS_GONE.search(str(error)):
            raise LostContact(
                f"Lost contact with another rank: it died, or was silent for {rank_timeout()} s "
                f"({TIMEOUT_VARIABLE}). The same command resumes from the last checkpoint. "
                f"({cause})"
            ) from None
        elif connecting or _NO_ROUTE.search(cause):
            way_out = (
                "Check that every rank started, and set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME "
                "to a network interface through which the nodes reach each other."
            )
        else:
            way_out = "With NCCL_DEBUG=INFO, NCCL logs the details."
        raise PipelineError(f"The ranks cannot communicate: {cause}. {way_out}") from None


@contextmanager
def out_of_memory_explained(way_out: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not _OUT_OF_MEMORY.search(repr(error)):
            raise
        raise PipelineError(f"Out of memory. {way_out} ({_cause(error)})") from None


def _cause(error: Exception) -> str:
    """The error's first line, and what follows "Last error:", where NCCL puts the real cause."""
    message = str(error).partition("\nException raised from")[0]
    parts = message.partition("\n")[0], message.partition("Last error:")[2]
    without_sources = (re.sub(r"\[[^]]*\.(cc|cpp|h):\d+\] *", "", part) for part in parts)
    lines = (" ".join(part.split())[:400].rstrip(".") for part in without_sources)
    return "; ".join(filter(None, lines)) or type(error).__name__
