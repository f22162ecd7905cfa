"""Fetching a data set."""

import http.client
import urllib.request
from pathlib import Path

from pipeline.errors import InputError
from pipeline.runtime.progress import progress

_MEGABYTE = 1_000_000


def download(url: str, path: Path) -> None:
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
            total = int(response.headers.get("Content-Length", 0)) // _MEGABYTE
            with progress("Downloading, MB", 0, total, visible=total > 0) as update:
                while block := response.read(_MEGABYTE):
                    file.write(block)
                    update(file.tell() // _MEGABYTE, "")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"Cannot download {url} ({error}). Fetch it on a machine with a network, "
            "and name the file with --source."
        ) from None
