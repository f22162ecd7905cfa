"""CIFAR-10 (Krizhevsky, Nair and Hinton) in both official layouts, as a folder or an archive."""

import hashlib
import io
import logging
import lzma
import pickle
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pipeline.data.dataset import Labelled, MemoryDataset
from pipeline.errors import InputError

log = logging.getLogger(__name__)

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
# SHA-1 of each official batch in the binary layout, to which the Python layout is converted.
OFFICIAL = {
    "data_batch_1": "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
    "data_batch_2": "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
    "data_batch_3": "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
    "data_batch_4": "aab85764eb3584312d3c7f65fd2fd016e36a258e",
    "data_batch_5": "26e2849e66a845b7f1e4614ae70f4889ae604628",
    "test_batch": "67eb016db431130d61cd03c7ad570b013799c88c",
}
VALIDATION_SHARE = 0.02

_RECORD_BYTES = 1 + 3 * 32 * 32
_MAX_BATCH_BYTES = 200_000_000
_AGAIN = "Download CIFAR-10 again, or let `ncat-pipeline prepare cifar10` do it."


def read_cifar10(source: Path) -> MemoryDataset:
    """The last 2% of the training images, 1,000 of them, become the validation split."""
    files = _read_folder(source) if source.is_dir() else _read_archive(source)
    suffix = ".bin" if any(name.endswith(".bin") for name in files) else ""
    if missing := [name + suffix for name in OFFICIAL if name + suffix not in files]:
        raise InputError(
            f"{source} is not all of CIFAR-10: it lacks {', '.join(missing)}. {_AGAIN}"
        )
    batches = {name: _records(files.pop(name + suffix), source, name + suffix) for name in OFFICIAL}
    name = _identify(batches, source, suffix)

    test = _labelled(batches.pop("test_batch"))
    train = _labelled(np.concatenate(list(batches.values())))
    held = max(1, round(len(train.labels) * VALIDATION_SHARE))
    return MemoryDataset(
        name, CLASSES, {"train": train[:-held], "validation": train[-held:], "test": test}
    )


def _identify(batches: dict[str, np.ndarray], source: Path, suffix: str) -> str:
    """Official in part means damaged. Official in no part is someone's own set in this layout."""
    altered = [
        name for name in OFFICIAL if hashlib.sha1(batches[name].data).hexdigest() != OFFICIAL[name]
    ]
    if not altered:
        return "cifar10"
    if len(altered) < len(OFFICIAL):
        raise InputError(
            f"{altered[0]}{suffix} in {source} is damaged or altered: it does not have the "
            f"official checksum. {_AGAIN}"
        )
    log.info("%s is not the official CIFAR-10, so results will name it cifar10-custom.", source)
    return "cifar10-custom"


def _is_batch(name: str) -> bool:
    return PurePosixPath(name).name.removesuffix(".bin") in OFFICIAL


def _read_folder(folder: Path) -> dict[str, bytes]:
    """The batches in the folder or just under it, or else in an archive that lies there."""
    for place in (folder, folder / "cifar-10-batches-bin", folder / "cifar-10-batches-py"):
        if paths := [path for path in place.glob("*_batch*") if _is_batch(path.name)]:
            return {path.name: path.read_bytes() for path in paths}
    if archives := sorted(folder.glob("cifar-10-*.tar*")):
        return _read_archive(archives[0])
    raise InputError(
        f"{folder} holds neither a prepared store nor CIFAR-10. Name the --out folder of "
        "`ncat-pipeline prepare`, or a folder with cifar-10-batches-py or cifar-10-batches-bin."
    )


def _read_archive(path: Path) -> dict[str, bytes]:
    """Members are read into memory and never extracted, so their paths can do no harm."""
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Check the path, or leave --source out to download."
        )
    with path.open("rb") as file:
        start = file.read(64)
    if start.lstrip().startswith(b"<"):
        raise InputError(f"{path} is a web page, saved in place of the archive. {_AGAIN}")
    files = {}
    try:
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as zipped:
                for name in filter(_is_batch, zipped.namelist()):
                    files[PurePosixPath(name).name] = zipped.open(name).read(_MAX_BATCH_BYTES)
        else:
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.isfile() and _is_batch(member.name):
                        content = archive.extractfile(member) or io.BytesIO()
                        files[PurePosixPath(member.name).name] = content.read(_MAX_BATCH_BYTES)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, zlib.error, lzma.LZMAError):
        raise InputError(
            f"{path} is not an archive, or is damaged or cut short. {_AGAIN}"
        ) from None
    return files


def _records(content: bytes, source: Path, name: str) -> np.ndarray:
    """One row an image: its label, then its red, green and blue planes."""
    try:
        if name.endswith(".bin"):
            records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
        else:
            batch = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
            batch = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
            records = np.column_stack([np.array(batch["labels"], np.uint8), batch["data"]])
        whole = records.dtype == np.uint8 and records.shape[1] == _RECORD_BYTES
        if whole and records[:, 0].max() < len(CLASSES):
            return np.ascontiguousarray(records)
    except InputError as error:
        raise InputError(f"{name} in {source} {error} {_AGAIN}") from None
    except Exception:  # A damaged pickle can raise nearly anything.
        pass
    raise InputError(f"{name} in {source} is damaged or cut short. {_AGAIN}")


def _labelled(records: np.ndarray) -> Labelled:
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Labelled(np.ascontiguousarray(images), records[:, 0].astype(np.int64))


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and nothing else, so a pickle cannot run code."""

    _ALLOWED = frozenset(
        {
            "numpy.ndarray",
            "numpy.dtype",
            "numpy._core.multiarray._reconstruct",
            "numpy._core.numeric._frombuffer",
            "_codecs.encode",
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in self._ALLOWED:
            raise InputError(f"asks to run {module}.{name}, which no CIFAR-10 file does.")
        return super().find_class(module, name)
