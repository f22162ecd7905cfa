"""Faults that libraries report in their own terms, as errors that say what to do."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import InputError, LostContact, PipelineError

TIMEOUT_VARIABLE, USUAL_TIMEOUT = "NCAT_RANK_TIMEOUT", "600"

_LOST_CONTACT = re.compile(r"gloo|NCCL|Connection (closed|reset)|Dist\w+Error")
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|bad_alloc")


def rank_timeout() -> int:
    """Seconds that a rank waits for the others."""
    text = os.environ.get(TIMEOUT_VARIABLE, USUAL_TIMEOUT).strip()
    if not (text.isdecimal() and int(text)):
        raise InputError(f"{TIMEOUT_VARIABLE} is {text}. Give it in seconds, such as 600.")
    return int(text)


@contextmanager
def lost_contact_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not _LOST_CONTACT.search(repr(error)):
            raise
        raise LostContact(
            f"Lost contact with another rank: it died, or was silent for {rank_timeout()} s "
            f"({TIMEOUT_VARIABLE}). The same command resumes from the last checkpoint. "
            f"({_first_line(error)})"
        ) from None


@contextmanager
def out_of_memory_explained(way_out: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not _OUT_OF_MEMORY.search(repr(error)):
            raise
        raise PipelineError(f"Out of memory. {way_out} ({_first_line(error)})") from None


def _first_line(error: Exception) -> str:
    return re.sub(r"^\[.*?\] *", "", str(error).partition("\n")[0])[:200] or type(error).__name__
