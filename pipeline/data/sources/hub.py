"""A data set of the Hugging Face Hub, by its name or from its parquet files on disk."""

import json
import logging
import os
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pipeline.data.names import (
    SPLIT_NAMES,
    in_natural_order,
    readable,
    some,
    split_in,
    with_test_split,
)
from pipeline.data.sources.base import Source
from pipeline.data.sources.labels import number_labels
from pipeline.data.splits import SPLITS, ImageFiles, ImageSet, Split
from pipeline.errors import InputError

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_CONVERTED = "refs/convert/parquet"  # where the Hub keeps parquet files of other data sets
_ROWS_AT_ONCE = 256


class Hub(Source):
    """Only parquet files are read, so no script in a data set's repository can run."""

    name = "hf"

    class Settings(Source.Settings):
        subset: str | None = None
        image_column: str | None = None
        label_column: str | None = None

    def read(self, path: Path) -> ImageSet:
        subset = self.settings.subset
        if path.exists():
            title, files = path.resolve().stem, _local_parquet(path, subset)
        elif _HUB_NAME.fullmatch(str(path)):
            title, files = path.name, download_parquet(str(path), subset)
        else:
            raise InputError(f"{path} does not exist, and is not a name such as ylecun/mnist.")
        image, label, classes = self._columns(next(iter(files.values()))[0])
        given = {
            split: np.array([value for [part] in read_columns(paths, [label]) for value in part])
            for split, paths in files.items()
        }
        if len(given) > 1 and "test" in given and set(given["test"].tolist()) <= {-1, None}:
            log.info("The test split has no labels, so it is not used.")
            del given["test"], files["test"]
        classes, labels = number_labels(with_test_split(given), classes, str(path))
        splits = {
            split: _image_files(paths, image, labels[split])
            for split, paths in with_test_split(files).items()
        }
        return ImageSet("-".join(filter(None, ["hf", readable(title), subset])), classes, splits)

    @classmethod
    def recognises(cls, path: Path) -> bool:
        patterns = "*.parquet", "*/t*-of-*.parquet", "*/train/*.parquet"
        return path.suffix == ".parquet" or any(any(path.glob(each)) for each in patterns)

    def _columns(self, file: Path) -> tuple[str, str, list[str] | None]:
        """The names of the columns of images and of labels, and the classes if they are listed."""
        import pyarrow as pa
        from pyarrow import parquet

        with _damage_explained(file):
            schema = parquet.read_schema(file)
            about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            features = about.get("info", {}).get("features", {})
            classes = {name: kind["names"] for name, kind in features.items() if "names" in kind}
        images = [
            column.name
            for column in schema
            if column.type in (pa.binary(), pa.large_binary())
            or (pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)
        ]
        usual = [name for name in ("label", "labels", "fine_label") if name in schema.names]
        others = [name for name in schema.names if name not in images]
        image = _choose("image-column", self.settings.image_column, images, images, file)
        label = _choose(
            "label-column", self.settings.label_column, usual[:1] or list(classes), others, file
        )
        return image, label, classes.get(label)


def download_parquet(name: str, subset: str | None) -> dict[Split, list[Path]]:
    """Only the files of the wanted subset and splits are fetched, into the Hub's usual cache."""
    import huggingface_hub as hub

    try:
        for revision in ("main", _CONVERTED):
            names = hub.list_repo_files(name, repo_type="dataset", revision=revision)
            if any(file.endswith(".parquet") for file in names):
                break
        return {
            split: [
                Path(hub.hf_hub_download(name, file, repo_type="dataset", revision=revision))
                for file in files
            ]
            for split, files in _by_split(names, subset, name).items()
        }
    except InputError:
        raise
    except Exception as error:  # The Hub's client raises those of its HTTP library too.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"There is no folder {name}, and it cannot be downloaded from the Hugging Face Hub "
            f"({reason}). Check the name, or fetch its parquet files and name their folder."
        ) from None


def read_columns(files: Sequence[Path], columns: list[str]) -> Iterator[list[list[Any]]]:
    """The values of these columns, a few rows at a time."""
    from pyarrow import parquet

    for file in files:
        with (
            _damage_explained(file),
            parquet.ParquetFile(file, page_checksum_verification=True) as table,
        ):
            for rows in table.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False):
                yield [rows[column].to_pylist() for column in columns]


def _local_parquet(path: Path, subset: str | None) -> dict[Split, list[Path]]:
    if path.is_file():
        return {"test" if split_in(path.name) in ("test", "validation") else "train": [path]}
    names = [file.relative_to(path).as_posix() for file in path.rglob("[!.]*.parquet")]
    chosen = _by_split(names, subset, str(path))
    return {split: [path / name for name in files] for split, files in chosen.items()}


def _by_split(names: Iterable[str], subset: str | None, source: str) -> dict[Split, list[str]]:
    """Files are named as `subset/train-00000-of-00002.parquet`, or `subset/train/0000.parquet`."""
    subsets: dict[str, dict[Split, list[str]]] = {}
    parquet = in_natural_order([name for name in names if name.endswith(".parquet")])
    for name in parquet:
        *folders, file = PurePosixPath(name).parts
        if folders and folders[-1].startswith("partial-"):
            raise InputError(f"The Hub has converted only part of {source} to parquet.")
        in_folder = SPLIT_NAMES.get(folders[-1].lower()) if folders else None
        if split := in_folder or split_in(file):
            place = "/".join(folders[:-1] if in_folder else folders)
            subsets.setdefault(place, {}).setdefault(split, []).append(name)
    if not subsets:
        raise InputError(
            f"{source} has no parquet files that are named for a split, as train-00000.parquet is."
        )
    files = subsets[_choose("subset", subset, list(subsets), list(subsets), source)]
    for split, shards in files.items():
        _check_shards(shards, split, source)
    return {split: files[split] for split in SPLITS if split in files}


def _check_shards(shards: list[str], split: Split, source: str) -> None:
    """A split's files differ only in their numbers, and all that they count must be there."""
    if len({re.split(r"-\d+-of-|\d+\.parquet", name)[0] for name in shards}) > 1:
        raise InputError(f"{source} has several {split} splits: {some(shards)}. Keep one.")
    if (total := re.search(r"-of-(\d+)", shards[0])) and int(total[1]) != len(shards):
        raise InputError(
            f"{source} has {len(shards)} of the {int(total[1])} files of its {split} split. "
            "Download it again."
        )


def _choose(
    option: str, given: str | None, usual: list[str], possible: list[str], source: object
) -> str:
    choices = [name for name in possible if name == given] if given else usual
    if len(choices) != 1:
        fault = f"has no {given}" if given else "leaves it unclear what to read"
        raise InputError(
            f"{source} {fault}. Give --{option} one of: {some(possible) or 'there is none'}."
        )
    return choices[0]


def _image_files(files: Sequence[Path], column: str, labels: np.ndarray) -> ImageFiles:
    """Parquet cannot be read by row, so the images are copied to a temporary file that can."""
    copy, sizes = tempfile.TemporaryFile(), [0]  # noqa: SIM115
    names: list[str] = []
    for file in files:
        before = len(sizes)
        for [cells] in read_columns([file], [column]):
            images = [(cell["bytes"] if isinstance(cell, dict) else cell) or b"" for cell in cells]
            copy.writelines(images)
            sizes += map(len, images)
        names += (f"{file.name}, row {row}" for row in range(len(sizes) - before))
    copy.flush()
    starts = np.cumsum(sizes).tolist()

    def read(row: int) -> bytes:
        return os.pread(copy.fileno(), sizes[row + 1], starts[row])

    weakref.finalize(read, copy.close)
    return ImageFiles(files[0].parent, names, labels, read)


@contextmanager
def _damage_explained(file: Path) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError, ValueError, LookupError, AttributeError, TypeError):
        raise InputError(
            f"{file} is damaged or cut short, or is not a parquet file like the others. "
            "Download it again."
        ) from None
