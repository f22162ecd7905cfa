"""Any images and labels, written in the layout of each data source."""

import io
import json
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.data.splits import Labelled

Splits = Mapping[str, Labelled]  # "train" and "test"


def random_splits(train: int, test: int, shape: tuple[int, ...], classes: int) -> Splits:
    generator = np.random.default_rng(0)
    return {
        split: Labelled(
            generator.integers(256, size=(count, *shape), dtype=np.uint8),
            generator.permutation(count) % classes,
        )
        for split, count in (("train", train), ("test", test))
    }


def encoded(image: np.ndarray, format: str = "PNG") -> bytes:
    content = io.BytesIO()
    Image.fromarray(image).save(content, format)
    return content.getvalue()


def write_cifar100(root: Path, splits: Splits) -> None:
    for split, part in splits.items():
        planes = part.images.transpose(0, 3, 1, 2).reshape(len(part.labels), -1)
        labels = {"fine_labels": part.labels.tolist(), "coarse_labels": (part.labels // 5).tolist()}
        _write(root / "cifar-100-python" / split, pickle.dumps({"data": planes, **labels}, 4))


def write_mnist(root: Path, splits: Splits) -> None:
    for prefix, part in zip(("train", "t10k"), splits.values(), strict=True):
        for kind, array in (("images", part.images), ("labels", part.labels.astype(np.uint8))):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            name = f"{prefix}-{kind}-idx{array.ndim}-ubyte"
            _write(root / "MNIST/raw" / name, header + array.tobytes())


def write_svhn(root: Path, splits: Splits) -> None:
    from scipy.io import savemat

    root.mkdir(parents=True, exist_ok=True)
    for split, part in splits.items():
        labels = np.where(part.labels, part.labels, 10).astype(np.uint8)[:, None]
        savemat(root / f"{split}_32x32.mat", {"X": part.images.transpose(1, 2, 3, 0), "y": labels})


def write_tiny_imagenet(root: Path, splits: Splits) -> None:
    train, test = splits.values()
    for row, (image, label) in enumerate(zip(train.images, train.labels, strict=True)):
        _write(root / f"train/n{label:08}/images/n{label:08}_{row}.JPEG", encoded(image, "JPEG"))
    for row, image in enumerate(test.images):
        _write(root / f"val/images/val_{row}.JPEG", encoded(image, "JPEG"))
    lines = (f"val_{row}.JPEG\tn{label:08}\t0\t0\t9\t9\n" for row, label in enumerate(test.labels))
    _write(root / "val/val_annotations.txt", "".join(lines).encode())


def write_folder(root: Path, splits: Splits) -> None:
    for split, part in splits.items():
        for row, (image, label) in enumerate(zip(part.images, part.labels, strict=True)):
            _write(root / f"{split}/{label}/{row}.png", encoded(image))


def write_arrays(root: Path, splits: Splits) -> None:
    root.mkdir(parents=True, exist_ok=True)
    for split, part in splits.items():
        np.save(root / f"{split}_images.npy", part.images)
        np.save(root / f"{split}_labels.npy", part.labels)


def write_parquet(root: Path, splits: Splits) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    names = [f"class {label}" for label in range(1 + max(splits["test"].labels))]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    (root / "data").mkdir(parents=True)
    for split, part in splits.items():
        cells = [{"bytes": encoded(image), "path": ""} for image in part.images]
        about = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table({"image": cells, "label": part.labels}, metadata=about)
        parquet.write_table(table, root / f"data/{split}-00000-of-00001.parquet", 100)


WRITERS: dict[str, Callable[[Path, Splits], None]] = {
    "cifar100": write_cifar100,
    "svhn": write_svhn,
    "mnist": write_mnist,
    "tiny-imagenet": write_tiny_imagenet,
    "arrays": write_arrays,
    "hf": write_parquet,
    "folder": write_folder,
}


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
