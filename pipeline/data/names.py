"""File names as they appear in messages and in class lists."""

import os
import unicodedata
from collections.abc import Sequence


def readable(name: str) -> str:
    """One spelling for what macOS and Linux write differently, and valid text for any bytes."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def some(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(map(readable, names[:most])) + more
