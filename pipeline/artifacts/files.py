"""Atomic writes, checks on output folders, and JSON records with a format version."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pipeline.errors import InputError

PARTIAL_PREFIX = ".partial-"
# This name is reserved in every output folder for the launcher, which writes before the job does.
LAUNCH_FOLDER = "launch"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, which becomes `path` once the file is whole."""
    temporary = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def remove_partial_files(folder: Path, name: str = "*") -> None:
    """Remove what a killed writer left. Call it only under the lock that the writer held."""
    for path in folder.glob(f"{PARTIAL_PREFIX}*-{name}"):
        path.unlink(missing_ok=True)


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ncat-pipeline", name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_folder(folder: Path, marker: str, kind: str) -> None:
    """Refuse an output folder unless it is new, is empty, or has our first file, `marker`."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Give --out a folder.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} cannot be written to. Give --out another folder.")
    names = {path.name for path in folder.glob("[!.]*")} - {LAUNCH_FOLDER}
    if names and not (folder / marker).exists():
        raise InputError(
            f"{folder} holds other files ({min(names)}) and is not {kind}. "
            "Give --out a new or empty folder."
        )


def claim_folder(folder: Path, marker: str, kind: str) -> None:
    check_folder(folder, marker, kind)
    folder.mkdir(parents=True, exist_ok=True)


class Record(BaseModel):
    """Something stored as JSON, with the version of its format."""

    model_config = ConfigDict(frozen=True, defer_build=True)
    newest_format: ClassVar[int] = 1

    format: int = 1

    @classmethod
    def parse(cls, text: str | bytes, source: Path) -> Self:
        try:
            version = json.loads(text)["format"]
            if version <= cls.newest_format:
                return cls.model_validate_json(text)
        except (ValidationError, ValueError, LookupError, TypeError):
            raise InputError(
                f"{source} is damaged or was not written by ncat-pipeline. Restore it from a copy."
            ) from None
        raise InputError(f"{source} has format {version}, which is newer. Upgrade ncat-pipeline.")

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def check_may_replace(cls, path: Path | None) -> None:
        """Refuse an --out that exists, unless it is an earlier record of this kind."""
        try:
            if path and path.is_file() and path.stat().st_size:
                cls.read(path)
        except InputError:
            raise InputError(f"--out {path} holds something else. Name another file.") from None

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n")
