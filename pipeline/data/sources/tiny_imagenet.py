"""Tiny-ImageNet (Le and Yang, 2015) in its official layout, as a folder or as the zip file."""

import logging
import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import numpy as np

from pipeline.data.sources.archives import damage_explained, refuse_web_page
from pipeline.data.sources.base import Outline, Source
from pipeline.data.sources.download import download
from pipeline.data.sources.standard import CIFAR_RADII
from pipeline.data.splits import ImageFiles, ImageSet, Split
from pipeline.errors import InputError

log = logging.getLogger(__name__)

_FOLDER, _LABELS = "tiny-imagenet-200", "val/val_annotations.txt"
_TRAINING_FILE = re.compile(r"train/(n\d+)/(images/)?[^./][^/]*\.jpe?g", re.IGNORECASE)
_TEST_FILE = re.compile(r"val/(.+/)?[^./][^/]*\.jpe?g", re.IGNORECASE)
_OFFICIAL = 200, 100_000, 10_000  # classes, training images and test images


class TinyImageNet(Source):
    """`val/` is the test split, as `test/` has no labels. Labels follow the sorted WordNet ids."""

    name = "tiny-imagenet"
    options = ("validation_share", "seed", "skip_unreadable", "workers")
    outline = Outline((3, 64, 64), 200, (98_000, 2000, 10_000))
    mirrors: ClassVar = ("http://cs231n.stanford.edu/",)
    downloads: ClassVar = {f"{_FOLDER}.zip": "90528d7ca1a48142e341f4ef8d21d0de"}

    @classmethod
    def recognises(cls, path: Path) -> bool:
        place = _locate(path)
        if not place.is_file() or not zipfile.is_zipfile(place):
            return (place / _LABELS).is_file()
        with damage_explained(place), zipfile.ZipFile(place) as archive:
            return any(name.endswith(_LABELS) for name in archive.namelist())

    def download(self, folder: Path) -> Path:
        download(self.mirrors, self.downloads, folder)
        return folder

    def read(self, path: Path) -> ImageSet:
        root = _locate(path)
        names, read = _zip_files(root) if root.is_file() else _folder_files(root)
        if _LABELS not in names:
            raise InputError(f"{path} is not Tiny-ImageNet: it has no {_LABELS}. Name {_FOLDER}.")
        train = [(name, match[1]) for name in names if (match := _TRAINING_FILE.fullmatch(name))]
        classes = sorted({wordnet_id for _, wordnet_id in train})
        label_of = {wordnet_id: label for label, wordnet_id in enumerate(classes)}
        # The images may have been moved into class folders, as many scripts do.
        places = {name.rpartition("/")[2]: name for name in names if _TEST_FILE.fullmatch(name)}
        test = []
        for number, line in enumerate(read(_LABELS).decode("utf-8-sig", "replace").splitlines(), 1):
            if fields := line.split():
                if len(fields) < 2 or fields[0] not in places or fields[1] not in label_of:
                    raise InputError(
                        f"{root / _LABELS}, line {number}, does not name an image in val/ and a "
                        "class in train/. Unpack Tiny-ImageNet again."
                    )
                test.append((places[fields[0]], fields[1]))

        def files(pairs: list[tuple[str, str]]) -> ImageFiles:
            labels = np.array([label_of[wordnet_id] for _, wordnet_id in pairs], np.int64)
            in_zip = (lambda row: read(pairs[row][0])) if root.is_file() else None
            return ImageFiles(root, [name for name, _ in pairs], labels, in_zip)

        name, official = self.name, (len(classes), len(train), len(test)) == _OFFICIAL
        if not official:
            name += "-custom"
            log.info(f"{path} is not all of Tiny-ImageNet, so results will name it {name}.")
        splits: dict[Split, ImageFiles] = {"train": files(train), "test": files(test)}
        return ImageSet(name, classes, splits, CIFAR_RADII, official, ordered=False)


def _locate(path: Path) -> Path:
    inside = path / _FOLDER / _FOLDER, path / _FOLDER, path / f"{_FOLDER}.zip"
    return next(
        (place for place in inside if place.exists() and not (path / _LABELS).exists()), path
    )


def _folder_files(root: Path) -> tuple[list[str], Callable[[str], bytes]]:
    names = [
        f"{prefix}/{name}"
        for split in ("train", "val")
        for place, _, files in os.walk(root / split, followlinks=True)
        for prefix in [Path(place).relative_to(root).as_posix()]
        for name in files
    ]
    return sorted(names), lambda name: (root / name).read_bytes()


def _zip_files(path: Path) -> tuple[list[str], Callable[[str], bytes]]:
    with path.open("rb") as file:
        refuse_web_page(file.read(64), path)
    with damage_explained(path):
        archive = zipfile.ZipFile(path)
    labels = min(
        (name for name in archive.namelist() if name.endswith(_LABELS)), key=len, default=""
    )
    prefix = labels.removesuffix(_LABELS)

    def read(name: str) -> bytes:
        with damage_explained(path):
            return archive.read(prefix + name)

    return sorted(name.removeprefix(prefix) for name in archive.namelist()), read
