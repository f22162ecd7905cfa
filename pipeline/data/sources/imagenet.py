"""ImageNet (Russakovsky et al., 2015): its classes, and its files in the usual layouts."""

import io
import json
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from pipeline.config.documents import read_text
from pipeline.config.radii import radii_for
from pipeline.config.values import listed
from pipeline.data.sources.archives import read_archive
from pipeline.data.sources.base import Outline, Source
from pipeline.data.sources.layouts import (
    ByClass,
    images_by_class,
    images_under,
    in_turns,
    require_classes,
    split_folders,
)
from pipeline.data.splits import ImageFiles, ImageSet, Split
from pipeline.errors import InputError

_SIDE = 224
_WORDNET_ID = re.compile(r"(?<![a-z\d])n\d{8}(?!\d)", re.IGNORECASE)
_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_LABEL_FILES = (
    "LOC_val_solution.csv",
    f"ILSVRC2012_devkit_t12/data/{_GROUND_TRUTH}",
    _GROUND_TRUTH,
    "ILSVRC2012_devkit_t12.tar.gz",
    "imagenet_2012_validation_synset_labels.txt",
)
_MAX_LABEL_BYTES = 20_000_000


@cache
def all_classes() -> list[str]:
    """The 1,000 WordNet ids, sorted: the order of a pretrained model's logits."""
    return Path(__file__).with_name("imagenet-classes.txt").read_text(encoding="ascii").split()


def _splits(value: Any) -> tuple[str, ...]:
    splits = tuple(sorted({name.strip().lower() for name in listed(value)}))
    if splits not in (("val",), ("train", "val")):
        raise InputError("it should be train,val or val.")
    return splits


class ImageNet100(Source):
    """The paper's ImageNet-100, which is every tenth class, or else the classes in a list."""

    name = "imagenet100"
    options = ("validation_share", "seed", "size", "stored_size", "skip_unreadable", "workers")
    outline = Outline((3, _SIDE, _SIDE), 100, (126_000, 2500, 5000), photographs=True)

    class Settings(Source.Settings):
        classes: Path | None = None
        splits: Annotated[tuple[str, ...], BeforeValidator(_splits)] = ("train", "val")
        labels: Path | None = None

    def read(self, path: Path) -> ImageSet:
        classes, name, class_list = all_classes()[::10], self.name, self.settings.classes
        if class_list and (chosen := read_class_list(class_list)) != classes:
            classes, name = chosen, f"imagenet{len(chosen)}-{class_list.stem}"
        inner = (path / "ILSVRC/Data/CLS-LOC", path / "Data/CLS-LOC")
        root = next((place for place in inner if place.is_dir()), path).resolve()
        splits: dict[Split, ImageFiles] = {}
        if "train" in self.settings.splits:
            splits["train"] = self._files(root, "train", classes)
        splits["test"] = self._files(root, "validation", classes)
        radii = radii_for((3, _SIDE, _SIDE))
        return ImageSet(name, classes, splits, radii, True, ordered=False, usual_side=_SIDE)

    def _files(self, root: Path, split: Split, classes: list[str]) -> ImageFiles:
        if not (places := split_folders(root, split)):
            lack = "train/ folder. For evaluation alone, add --splits val"
            lack = lack if split == "train" else "val/ folder"
            raise InputError(f"{root} has no {lack}. Is it ImageNet's root?")
        if split == "train" or any(path.is_dir() for path in places[0].glob("n[0-9]*")):
            found = images_by_class(root, places, classes)
        else:
            found = _flat_validation(root, places[0], self.settings.labels or _find_labels(root))
        way = " Unpack them, or name other classes with --classes."
        require_classes(found, classes, places[0], way)
        return in_turns(root, found, classes)


def read_class_list(path: Path) -> list[str]:
    """The WordNet ids, sorted. Names beside them, a heading and `#` comments are passed over."""
    classes: list[str] = []
    unit, entries = _entries(read_text(path, 1_000_000))
    for number, entry in enumerate(entries, 1):
        names = dict.fromkeys(name.lower() for name in _WORDNET_ID.findall(entry))
        if not names and (classes or re.search(r"\d{3}", entry)) and re.search(r"\w", entry):
            raise InputError(f"{path}, {unit} {number}, has no WordNet id, such as n01440764.")
        for name in names:
            if name in classes or name not in all_classes():
                fault = "is listed twice" if name in classes else "is not an ImageNet-1k class"
                raise InputError(f"{path}, {unit} {number}: {name} {fault}.")
            classes.append(name)
    if len(classes) < 2:
        raise InputError(f"{path} should list at least two WordNet ids, such as n01440764.")
    return sorted(classes)


def _entries(text: str) -> tuple[str, list[str]]:
    """One text for each class: an entry of a JSON list or object, or else a line."""
    try:
        node = json.loads(text)
    except (ValueError, RecursionError):
        node = None
    while isinstance(node, list | dict):
        children = list(node.values() if isinstance(node, dict) else node)
        entries = list(map(str, node.items() if isinstance(node, dict) else node))
        holders = [child for child in children if _WORDNET_ID.search(str(child))]
        if len(holders) != 1 or len(set(_WORDNET_ID.findall(str(holders)))) < 2:
            return "entry", entries
        [node] = holders  # The list is wrapped, as in {"name": ..., "classes": [...]}.
    return "line", [line.partition("#")[0] for line in text.splitlines()]


def _find_labels(root: Path) -> Path:
    # Kaggle keeps its file three levels above the images.
    for place in (root, *root.parents[:3]):
        for name in _LABEL_FILES:
            if (place / name).is_file():
                return place / name
    raise InputError(
        f"The validation images in {root} are not in class folders, and there is no labels file "
        f"beside them ({', '.join(_LABEL_FILES)}). Name one with --labels."
    )


def _flat_validation(root: Path, place: Path, labels: Path) -> ByClass:
    by_number, files = _read_labels(labels), defaultdict(list)
    for file in images_under(root, place, []):
        digits = Path(file).stem.rpartition("_")[2]
        if not (digits.isdecimal() and int(digits) in by_number):
            raise InputError(f"{labels} has no label for {root / file}.")
        files[by_number[int(digits)]].append(file)
    return files


def _read_labels(path: Path) -> dict[int, str]:
    """WordNet ids by the number in the image's name."""
    if path.name.endswith((".tar.gz", ".tgz", ".tar")):
        return _official_labels(*_devkit_files(path), path)
    text = read_text(path, _MAX_LABEL_BYTES)
    if named := re.findall(r"val_(\d{8})\b.*?(n\d{8})", text):
        return {int(number): name for number, name in named}
    if names := _WORDNET_ID.findall(text):
        return dict(enumerate(names, 1))
    meta = path.with_name("meta.mat")
    if not meta.is_file():
        raise InputError(
            f"{path} holds no WordNet ids. If it is the devkit's list, its numbers are not the "
            "sorted order of the classes: put the devkit's meta.mat beside it."
        )
    return _official_labels(text, meta.read_bytes(), path)


def _devkit_files(path: Path) -> tuple[str, bytes]:
    names = _GROUND_TRUTH, "meta.mat"
    files = dict(read_archive(path, names.__contains__))
    if len(files) < len(names):
        raise InputError(f"{path} is not ImageNet's devkit: it lacks {' or '.join(names)}.")
    return files[_GROUND_TRUTH].decode(errors="replace"), files["meta.mat"]


def _official_labels(truth: str, meta: bytes, path: Path) -> dict[int, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(io.BytesIO(meta), simplify_cells=True)["synsets"]
        names = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return {number: names[int(label)] for number, label in enumerate(truth.split(), 1)}
    except Exception:  # SciPy's reader raises many kinds.
        raise InputError(f"{path} or its meta.mat is damaged. Unpack the devkit again.") from None
