"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf), as IDX files."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from pipeline.data.sources.base import Outline
from pipeline.data.sources.standard import DIGITS, StandardSource
from pipeline.data.splits import ImageSet, Labelled
from pipeline.errors import InputError

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


class _Idx(StandardSource):
    """Both sets use the same file names, so they are told apart by their test labels."""

    outline = Outline((1, 28, 28), 10, (58_800, 1200, 10_000))
    files = _FILES
    checksums: ClassVar[Mapping[str, str]]  # the SHA-1 of the unpacked files

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if not super().recognises(path):
            return False
        return (_official_set(cls.read_files(path, [_FILES[-1:]])) or Mnist) is cls

    def read(self, path: Path) -> ImageSet:
        files = self.read_files(path, [_FILES])
        if (kind := _official_set(files)) and not isinstance(self, kind):
            raise InputError(f"{path} holds {kind.title}. Use `prepare {kind.name}`.")
        arrays = [self._array(files[name], name, path) for name in _FILES]
        matches = {
            name: hashlib.sha1(files[name]).hexdigest() == checksum
            for name, checksum in self.checksums.items()
        }
        return self.image_set(Labelled(*arrays[:2]), Labelled(*arrays[2:]), matches, path)

    def _array(self, content: bytes, name: str, path: Path) -> np.ndarray:
        """An IDX file has a type, a number of dimensions, their sizes, and then the values."""
        dimensions = 3 if "images" in name else 1
        starts = range(4, 4 + 4 * dimensions, 4)
        shape = [int.from_bytes(content[start : start + 4]) for start in starts]
        is_whole = len(content) == starts.stop + math.prod(shape)
        if not (content.startswith(bytes([0, 0, 8, dimensions])) and is_whole):
            raise self.damaged(name, path)
        return np.frombuffer(content, np.uint8, offset=starts.stop).reshape(shape)


def _by_file(values: Sequence[str], suffix: str = "") -> dict[str, str]:
    return {name + suffix: value for name, value in zip(_FILES, values, strict=True) if value}


class Mnist(_Idx):
    name, title = "mnist", "MNIST"
    classes = DIGITS
    radii: ClassVar = {"linf": 0.3, "l2": 2, "l1": 10}  # Maini, Wong and Kolter (2020)
    folders = ("mnist", "MNIST", "raw", "MNIST/raw")
    archives = "mnist.tar*"
    checksums = _by_file(
        [
            "c3557c10f29b266e19b3eeee1553c85e0ef4a8ea",
            "adbf52269f5d842899f287c269e2883e40b4f6e2",
            "65e11ec1fd220343092a5070b58418b5c2644e26",
            "a6d52cc628797e845885543326e9f10abb8a6f89",
        ]
    )
    mirrors = ("https://ossci-datasets.s3.amazonaws.com/mnist/",)
    downloads = _by_file(
        [
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ],
        ".gz",
    )


class FashionMnist(_Idx):
    name, title = "fashion-mnist", "Fashion-MNIST"
    classes = [
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    ]
    radii = None  # Papers do not agree on any.
    folders = ("fashion-mnist", "fashion", "raw", "FashionMNIST/raw")
    archives = "fashion*mnist.tar*"
    # Its authors publish checksums only of the packed files, so only the labels are compared.
    checksums = _by_file(
        [
            "",
            "4bccf37222e01638381eaa326bf730337a597267",
            "",
            "958122e8b4b97fd4e71eca2d08ef754ed77c3ad9",
        ]
    )
    mirrors = ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",)
    downloads = _by_file(
        [
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ],
        ".gz",
    )


def _official_set(files: Mapping[str, bytes]) -> type[_Idx] | None:
    checksum = hashlib.sha1(files[_FILES[-1]]).hexdigest()
    kinds = Mnist, FashionMnist
    return next((kind for kind in kinds if kind.checksums[_FILES[-1]] == checksum), None)
