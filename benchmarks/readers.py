"""Each data source as its usual library reads it: `python -m benchmarks.readers SOURCE PATH`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np


def read_split(source: str, root: Path, split: str) -> Iterable[tuple[Any, int]]:
    """The images and labels of `train` or `test`, in order."""
    from torchvision import datasets

    if source == "arrays":
        arrays = (np.load(root / f"{split}_{kind}.npy") for kind in ("images", "labels"))
        return zip(*arrays, strict=True)
    if source == "hf":
        from datasets import Dataset  # type: ignore[import-untyped]
        from pyarrow import parquet

        table = parquet.read_table(sorted(root.glob(f"*/{split}-*.parquet")))
        return ((row["image"], row["label"]) for row in Dataset(table, fingerprint="0"))
    if source == "tiny-imagenet" and split == "test":
        classes = sorted(path.name for path in (root / "train").iterdir())
        rows = map(str.split, (root / "val/val_annotations.txt").read_text().splitlines())
        load = datasets.folder.default_loader
        return ((load(root / "val/images" / row[0]), classes.index(row[1])) for row in rows)
    if source in ("tiny-imagenet", "folder"):
        return datasets.ImageFolder(root / split)
    kind = {"cifar100": datasets.CIFAR100, "svhn": datasets.SVHN, "mnist": datasets.MNIST}[source]
    # Made-up files do not have the official checksums.
    skipped = dict.fromkeys(["_check_integrity", "_load_meta"], lambda _: True)
    reader = type(kind.__name__, (kind,), skipped)
    return reader(root, split if source == "svhn" else split == "train")


if __name__ == "__main__":
    for name in ("train", "test"):
        for image, _ in read_split(sys.argv[1], Path(sys.argv[2]), name):
            np.asarray(image)
