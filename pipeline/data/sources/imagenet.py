"""ImageNet (Russakovsky et al., 2015): its classes, and its files in the usual layouts."""

import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import Path

from pipeline.config.documents import read_text
from pipeline.data.dataset import Split
from pipeline.data.sources.folder import (
    ByClass,
    Listing,
    images_by_class,
    images_under,
    require_classes,
    split_folders,
)
from pipeline.errors import InputError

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


def list_imagenet(
    source: Path, class_list: Path | None, splits: Collection[str], labels: Path | None
) -> Listing:
    """The paper's ImageNet-100, every tenth class, or the classes in `class_list`."""
    classes, name = all_classes()[::10], "imagenet100"
    if class_list and (chosen := read_class_list(class_list)) != classes:
        classes, name = chosen, f"imagenet{len(chosen)}-{class_list.stem}"
    inner = (source / "ILSVRC/Data/CLS-LOC", source / "Data/CLS-LOC")
    root = next((place for place in inner if place.is_dir()), source)
    folders = split_folders(root)
    official = {split: root / f"ILSVRC2012_img_{split}" for split in ("train", "val")}
    folders = {split: path for split, path in official.items() if path.is_dir()} | folders

    files: dict[Split, ByClass] = {}
    for split in splits:
        if split not in folders:
            way = " For evaluation alone, add --splits val." if split == "train" else ""
            raise InputError(f"{source} has no {split}/ folder. Name ImageNet's root.{way}")
        place = folders[split]
        found = images_by_class(root, place, classes)
        if split == "val" and not any(path.is_dir() for path in place.glob("n[0-9]*")):
            found = _flat_validation(root, place, labels or _find_labels(root))
        way = " Unpack them, or name other classes with --classes."
        require_classes(found, classes, place, way)
        files["train" if split == "train" else "test"] = {name: found[name] for name in classes}
    return Listing(name, root, classes, files, as_seen=False)


def read_class_list(path: Path) -> list[str]:
    """WordNet ids, sorted. Their names beside them, a heading and `#` comments are passed over."""
    classes: list[str] = []
    lines = [line.partition("#")[0] for line in read_text(path, 1_000_000).splitlines()]
    for number, line in enumerate(lines, 1):
        names = [name.lower() for name in _WORDNET_ID.findall(line)]
        if not names and (classes or re.search(r"\d{3}", line)) and re.search(r"\w", line):
            raise InputError(f"{path}, line {number}, has no WordNet id, such as n01440764.")
        for name in names:
            if name in classes or name not in all_classes():
                fault = "is listed twice" if name in classes else "is not an ImageNet-1k class"
                raise InputError(f"{path}, line {number}: {name} {fault}.")
            classes.append(name)
    if len(classes) < 2:
        raise InputError(f"{path} should list at least two WordNet ids, such as n01440764.")
    return sorted(classes)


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
    """Read in memory, and never extracted."""
    try:
        with tarfile.open(path) as archive:
            members = {Path(member.name).name: member for member in archive if member.isfile()}
            truth, meta = (
                (archive.extractfile(members[name]) or io.BytesIO()).read(_MAX_LABEL_BYTES)
                for name in (_GROUND_TRUTH, "meta.mat")
            )
        return truth.decode(), meta
    except (tarfile.TarError, OSError, EOFError, KeyError, ValueError):
        raise InputError(f"{path} is damaged, or is not ImageNet's devkit.") from None


def _official_labels(truth: str, meta: bytes, path: Path) -> dict[int, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(io.BytesIO(meta), simplify_cells=True)["synsets"]
        names = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return {number: names[int(label)] for number, label in enumerate(truth.split(), 1)}
    except Exception:  # SciPy's reader raises many kinds.
        raise InputError(f"{path} or its meta.mat is damaged. Unpack the devkit again.") from None
