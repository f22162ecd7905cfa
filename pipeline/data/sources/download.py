"""Fetching the official files of a data set."""

import http.client
import logging
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.errors import InputError

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60


def download(mirrors: Sequence[str], files: Mapping[str, str], folder: Path) -> None:
    """Get each file, by its name and its MD5, from the first mirror that has it whole."""
    from torchvision.datasets.utils import download_url

    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(PATIENCE_SECONDS)  # torchvision would wait for ever on a silent host.
    try:
        for name, md5 in files.items():
            failures = []
            for url in (mirror + name for mirror in mirrors):
                log.info("Downloading %s", url)
                try:
                    download_url(url, folder, name, md5)
                    break
                except (OSError, http.client.HTTPException) as error:
                    failures.append(f"{url} ({error})")
                except RuntimeError:
                    failures.append(f"{url} (it did not give the official file)")
            else:
                raise InputError(
                    f"Cannot download {' or '.join(failures)}. Fetch the file on a machine with a "
                    "network, and name it with --source."
                )
    finally:
        socket.setdefaulttimeout(usual_timeout)
