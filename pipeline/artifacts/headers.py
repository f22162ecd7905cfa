"""The typed header of a safetensors file, which can be read without importing torch."""

from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError, safe_open

from pipeline.artifacts.files import Record
from pipeline.errors import InputError

R = TypeVar("R", bound=Record)

# One entry holds both the checksum and the header: safetensors writes several in no fixed order.
KEY = "ncat"


def read_header(path: Path, header: type[R]) -> R | None:
    """The header alone, with no check of the tensors. None if the file is gone or damaged."""
    try:
        with safe_open(path, "numpy") as file:
            return header.parse((file.metadata() or {}).get(KEY, "").partition(" ")[2], path)
    except (SafetensorError, OSError, InputError):
        return None
