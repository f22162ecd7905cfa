"""The images that a user gives in Python, as chunks of float32 images and their labels."""

import logging
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from pipeline.errors import InputError
from pipeline.evaluation.guards import in_unit_range

log = logging.getLogger(__name__)

Batch = tuple[Tensor, Tensor]

_IMAGE_KEYS = ("pixel_values", "image", "img")
_LABEL_KEYS = ("label", "labels", "fine_label")
_ROWS = 250  # of an array at a time, so that it is never copied whole


def is_array(images: object) -> bool:
    return isinstance(images, Tensor | np.ndarray)


def count_of(images: Any) -> int | None:
    """How many images there are, where that is known before they are read."""
    source = images.dataset if isinstance(images, DataLoader) else images
    if isinstance(images, DataLoader) and not isinstance(source, IterableDataset):
        source = images.sampler
    return len(source) if isinstance(source, Sized) else None


def classes_of(images: Any) -> list[str]:
    """The names that a data set such as torchvision's gives its labels, if it has any."""
    while isinstance(images, DataLoader | Subset):
        images = images.dataset
    classes = getattr(images, "classes", None)
    is_relabelled = getattr(images, "target_transform", None) is not None
    return list(map(str, classes)) if isinstance(classes, list) and not is_relabelled else []


def read_batches(images: Any, labels: Any) -> Iterator[Batch]:
    """Checked batches of any size, from two arrays, a `DataLoader` or a `Dataset`."""
    if is_array(images):
        if images.ndim != 4 or not len(images):
            in_unit_range(torch.as_tensor(images))
        labels = _class_numbers(labels, len(images))
        for start in range(0, len(images), _ROWS):
            yield _checked(images[start : start + _ROWS], labels[start : start + _ROWS])
    elif isinstance(images, DataLoader):
        if images.drop_last and (count_of(images) or 0) % (images.batch_size or 1):
            log.warning("The DataLoader has drop_last=True, so its last images are not scored.")
        yield from (_checked(*_pair(batch)) for batch in images)
    else:
        is_indexed = isinstance(images, Dataset) and not isinstance(images, IterableDataset)
        for item in map(images.__getitem__, range(len(images))) if is_indexed else images:
            image, label = _pair(item)
            image = _from_picture(image) if isinstance(image, Image.Image) else _tensor(image)
            yield _checked(image[None] if image.dim() == 3 else image, label)


def in_chunks(batches: Iterator[Batch], size: int) -> Iterator[Batch]:
    """The same images, `size` at a time, so that no verdict depends on how they were batched."""
    held: list[Batch] = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += len(batch[1])
        if count >= size:
            images, labels = joined(held)
            count %= size
            whole = len(labels) - count
            yield from zip(images[:whole].split(size), labels[:whole].split(size), strict=True)
            held = [(images[whole:], labels[whole:])]
    if count:
        yield joined(held)


def joined(batches: list[Batch]) -> Batch:
    if len(shapes := {tuple(images.shape[1:]) for images, _ in batches}) > 1:
        raise InputError(f"The images have the shapes {sorted(shapes)}. Resize them to one.")
    images, labels = zip(*batches, strict=True)
    return torch.cat(images), torch.cat(labels)


def _pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        found = [[item[key] for key in keys if key in item] for keys in (_IMAGE_KEYS, _LABEL_KEYS)]
        if all(found):
            return found[0][0], found[1][0]
    elif isinstance(item, tuple | list) and len(item) >= 2:
        return item[0], item[1]
    raise InputError(
        f"The data gives a {type(item).__name__}. It should give (image, label), or a mapping "
        f"with one of {', '.join(_IMAGE_KEYS)} and one of {', '.join(_LABEL_KEYS)}."
    )


def _from_picture(picture: Image.Image) -> Tensor:
    if picture.mode not in ("L", "RGB"):
        raise InputError(f"A picture has the mode {picture.mode}. Convert it to L or RGB.")
    return torch.tensor(np.atleast_3d(np.asarray(picture))).permute(2, 0, 1) / 255


def _tensor(values: Any) -> Tensor:
    # An array is copied, as it may be read-only or reversed.
    return values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))


def _checked(images: Any, labels: Any) -> Batch:
    images = in_unit_range(_tensor(images))
    return images, _class_numbers(labels, len(images))


def _class_numbers(given: Any, count: int) -> Tensor:
    fault = InputError(f"The labels should be {count} class number(s), one for each image.")
    try:
        labels = _tensor(given)
    except (TypeError, ValueError):
        raise fault from None
    if labels.numel() != count or labels.is_floating_point() or labels.long().min() < 0:
        raise fault
    return labels.reshape(count).to(torch.int64, copy=True)
