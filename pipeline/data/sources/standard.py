"""What the field's small standard sets share: a few official files, with known checksums."""

import itertools
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from pipeline.config.radii import radii_for
from pipeline.data.sources.archives import (
    gunzipped,
    names_in_archive,
    read_archive,
    refuse_web_page,
)
from pipeline.data.sources.base import Source
from pipeline.data.sources.download import download
from pipeline.data.splits import ImageSet, Labelled, Split
from pipeline.errors import InputError

log = logging.getLogger(__name__)

VALIDATION_SHARE = 0.02
DIGITS = tuple("0123456789")
CIFAR_RADII = radii_for((3, 32, 32))


class StandardSource(Source):
    """`--source` may be the folder of the files, a folder above it, or an archive of them."""

    options = ()
    title: ClassVar[str]
    classes: ClassVar[Sequence[str]]
    radii: ClassVar[Mapping[str, float] | None] = CIFAR_RADII
    files: ClassVar[Collection[str]]  # the names that its files may have, without `.gz`
    folders: ClassVar[Sequence[str]] = ()  # where they may lie under `--source`
    archives: ClassVar[str]  # a pattern for an archive that lies there in their place
    mirrors: ClassVar[Sequence[str]] = ()
    downloads: ClassVar[Mapping[str, str]] = {}  # the MD5 of each file on the mirrors

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if path.is_dir():
            return bool(cls._loose_files(path) or any(path.glob(cls.archives)))
        if path.suffix in (".npz", ".parquet"):
            return False
        return any(map(cls._is_wanted, itertools.islice(names_in_archive(path), 50)))

    def download(self, folder: Path) -> Path:
        download(self.mirrors, self.downloads, folder)
        return folder

    @classmethod
    def read_files(cls, path: Path, required: Sequence[Sequence[str]]) -> dict[str, bytes]:
        """The contents of the files in the fullest of the `required` lists, one for each layout."""
        if not path.exists():
            raise InputError(
                f"{path} does not exist. Check the path, or leave --source out to download."
            )
        if cls._is_wanted(path.name) and path.is_file():
            path = path.parent
        found = {}
        if path.is_dir():
            found = {
                _plain(file.name): (file.name, file.read_bytes()) for file in cls._loose_files(path)
            }
        if not found and (
            archive := min(path.glob(cls.archives), default=None) if path.is_dir() else path
        ):
            found = {_plain(file[0]): file for file in read_archive(archive, cls._is_wanted)}
        names = max(required, key=lambda names: len(found.keys() & set(names)))
        if missing := [name for name in names if name not in found]:
            raise InputError(
                f"{path} is not all of {cls.title}: it lacks {', '.join(missing)}. {cls.again()}"
            )
        contents = {}
        for name in names:
            file, content = found.pop(name)
            refuse_web_page(content[:64], f"{file} in {path}")
            is_packed = file.endswith(".gz")
            contents[name] = gunzipped(content, f"{file} in {path}") if is_packed else content
        return contents

    def image_set(
        self, train: Labelled, test: Labelled, matches: Mapping[str, bool], path: Path
    ) -> ImageSet:
        """`matches` says which files have the official checksum.

        If only some do, the set is damaged. If none does, it is someone's own set in this layout.
        The last 2% of the training images become the validation split.
        """
        altered, name = (
            [file for file, is_official in matches.items() if not is_official],
            self.name,
        )
        if 0 < len(altered) < len(matches):
            raise InputError(
                f"{altered[0]} in {path} is damaged or altered: it does not have the official "
                f"checksum. {self.again()}"
            )
        if altered:
            name += "-custom"
            log.info(f"{path} is not the official {self.title}, so results will name it {name}.")
        held = max(1, round(len(train.labels) * VALIDATION_SHARE))
        splits: dict[Split, Labelled]
        splits = {"train": train[:-held], "validation": train[-held:], "test": test}
        return ImageSet(name, self.classes, splits, self.radii, official=not altered)

    @classmethod
    def damaged(cls, file: str, path: Path) -> InputError:
        return InputError(f"{file} in {path} is damaged or cut short. {cls.again()}")

    @classmethod
    def again(cls) -> str:
        return f"Download {cls.title} again, or let `ncat-pipeline prepare {cls.name}` do it."

    @classmethod
    def _is_wanted(cls, name: str) -> bool:
        return _plain(name) in cls.files

    @classmethod
    def _loose_files(cls, folder: Path) -> list[Path]:
        for place in (folder, *(folder / name for name in cls.folders)):
            files = {
                _plain(file.name): file
                for file in sorted(place.glob("*"), reverse=True)  # An unpacked file wins.
                if cls._is_wanted(file.name) and file.is_file()
            }
            if files:
                return list(files.values())
        return []


def _plain(name: str) -> str:
    """Some programs unpack `a-idx3-ubyte.gz` as `a.idx3-ubyte`."""
    return name.removesuffix(".gz").replace(".idx", "-idx")
