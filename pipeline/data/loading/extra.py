"""Extra training images from an `.npz` with `image` and `label`, mapped and never copied."""

import hashlib
import shutil
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
import torch
from numpy.lib import format as npy

from pipeline.artifacts.files import cache_folder, remove_partial_files, replacing
from pipeline.artifacts.locks import locked
from pipeline.data.dataset import Description, Pixels, to_device
from pipeline.data.images.digests import image_digests
from pipeline.errors import InputError
from pipeline.runtime.randomness import Randomness

_IMAGES, _LABELS = "image.npy", "label.npy"


class ExtraImages:
    """All the ranks of a machine read the same pages of the system's cache."""

    def __init__(self, path: Path, description: Description) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                if missing := {_IMAGES, _LABELS} - set(archive.namelist()):
                    found = ", ".join(name.removesuffix(".npy") for name in archive.namelist())
                    raise InputError(f"has no `{min(missing)[:-4]}` array, only: {found}.")
                members = [archive.getinfo(name) for name in (_IMAGES, _LABELS)]
                sums = repr([(member.CRC, member.file_size) for member in members])
                self.fingerprint = hashlib.sha256(sums.encode()).hexdigest()
                with archive.open(_LABELS) as file:
                    self._labels = npy.read_array(file, allow_pickle=False)
                self._images = self._map(path, archive, members[0])
            self._check(description)
        except InputError as error:
            raise InputError(f"data.extra: {path} {error}") from None
        except FileNotFoundError:
            raise InputError(f"data.extra: there is no file at {path}.") from None
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, IsADirectoryError):
            raise InputError(
                f"data.extra: {path} is not an .npz of plain arrays, or is cut short."
            ) from None

    def draw(self, count: int, randomness: Randomness, device: torch.device) -> Pixels:
        """Images are drawn with replacement, so there is no order to hold or to save."""
        rows = randomness.integers(len(self._labels), [count], torch.device("cpu")).numpy()
        images, labels = np.asarray(self._images[rows]), self._labels[rows].astype(np.int64)
        pixels = to_device(torch.from_numpy(images), device)
        return pixels, to_device(torch.from_numpy(labels), device)

    def digests(self) -> np.ndarray:
        return image_digests(np.asarray(self._images))

    def _map(self, path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
        if member.compress_type == zipfile.ZIP_STORED:
            with path.open("rb") as file:
                # A member's data follows its 30-byte header, its name and its extra field.
                file.seek(member.header_offset + 26)
                file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
                return _mapped_array(file)
        unpacked = cache_folder("extra") / f"{self.fingerprint[:16]}.npy"
        with locked(unpacked.parent, patience=3600):
            if not unpacked.exists():
                remove_partial_files(unpacked.parent)
                with replacing(unpacked) as temporary, temporary.open("wb") as file:
                    shutil.copyfileobj(archive.open(member), file)
        return np.load(unpacked, mmap_mode="r")

    def _check(self, description: Description) -> None:
        (channels, height, width), classes = description.image_shape, len(description.classes)
        images, labels = self._images, self._labels
        if images.dtype != np.uint8 or images.shape[1:] != (height, width, channels):
            raise InputError(
                f"has {images.dtype} images of shape {images.shape}. They should be uint8, of "
                f"shape (count, {height}, {width}, {channels})."
            )
        if labels.shape != images.shape[:1] or not len(labels) or labels.dtype.kind not in "iu":
            raise InputError(
                f"should have one whole-number label for each of its {len(images)} images."
            )
        if labels.min() < 0 or labels.max() >= classes:
            raise InputError(f"has labels outside 0 to {classes - 1}, the data's classes.")


def _mapped_array(file: IO[bytes]) -> np.ndarray:
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError
    return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C")
