"""Files inside tar, zip and gzip archives. Nothing is extracted, so their paths can do no harm."""

import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from pipeline.errors import InputError

MOST_BYTES = 4 * 10**9  # of one file, when it is unpacked

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
)


@contextmanager
def damage_explained(name: str | Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise InputError(
            f"{name} is not an archive, or is damaged or cut short. Download it again."
        ) from None


def refuse_web_page(start: bytes, name: str | Path) -> None:
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml", b"version https:")):
        raise InputError(
            f"{name} is a web page or a Git LFS pointer, saved in place of the data. "
            "Download it again."
        )


def read_archive(path: Path, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    """The name, without its folders, and the content of each wanted file."""
    for name, size, member in _members(path):
        if wanted(name):
            if size > MOST_BYTES:
                raise _too_large(f"{name} in {path}")
            with damage_explained(path):
                content = member().read()
            yield name, content


def names_in_archive(path: Path) -> Iterator[str]:
    return (name for name, _, _ in _members(path))


def gunzipped(content: bytes, name: str) -> bytes:
    with damage_explained(name), gzip.open(io.BytesIO(content)) as file:
        unpacked = bytearray()
        while block := file.read(2**24):
            unpacked += block
            if len(unpacked) > MOST_BYTES:
                raise _too_large(name)
    return bytes(unpacked)


def _members(path: Path) -> Iterator[tuple[str, int, Callable[[], IO[bytes]]]]:
    with path.open("rb") as file:
        refuse_web_page(start := file.read(64), path)
    with damage_explained(path):
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as zipped:
                for entry in zipped.infolist():
                    yield (
                        entry.filename.rpartition("/")[2],
                        entry.file_size,
                        partial(zipped.open, entry),
                    )
        else:
            with tarfile.open(path) as archive:
                for member in filter(tarfile.TarInfo.isfile, archive):
                    opener: Any = partial(archive.extractfile, member)
                    yield member.name.rpartition("/")[2], member.size, opener


def _too_large(name: str) -> InputError:
    return InputError(f"{name} unpacks to over {MOST_BYTES:,} bytes, so it is not the right file.")
