"""What every source of images can do."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pipeline.config.documents import Section
from pipeline.data.preparation import Preparation
from pipeline.data.splits import ImageSet
from pipeline.errors import InputError


class Outline(NamedTuple):
    """A standard set's dimensions, so that `bench` can time a recipe without the data."""

    image_shape: tuple[int, int, int]
    classes: int
    sizes: tuple[int, int, int]  # about as many training, validation and test images as it has
    photographs: bool = False


class Source(ABC):
    """Reads one kind of data set from its own files. A subclass needs only `read`.

    `prepare` does the rest for every source: it converts the images, holds out any missing split,
    leaves copies of test images out of training, and writes the store.
    """

    name: ClassVar[str] = ""
    # The options of `Preparation` that have an effect on this source.
    options: ClassVar[Collection[str]] = tuple(Preparation.model_fields)
    outline: ClassVar[Outline | None] = None

    class Settings(Section):
        """A source adds its own in a subclass. They are given to `prepare` as KEY=VALUE."""

    def __init__(self, settings: Any = None) -> None:
        self.settings: Any = settings or self.Settings()

    @abstractmethod
    def read(self, path: Path) -> ImageSet:
        """The data set at `path`, which the user gave as `--source`, or `download` returned."""

    def download(self, folder: Path) -> Path:
        """Fetch the files into `folder`, which is temporary. This is called without `--source`."""
        raise InputError("This data set cannot be downloaded. Name its files with --source.")

    def check_paths(self, path: Path, out: Path) -> None:
        """Refuse a store at `out`, if it would get in the way of reading `path`."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Whether `path` holds this source's files. If so, `--data` can name it, with no store."""
        return False
