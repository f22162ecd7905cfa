"""Labels as people store them: numbers, names or one-hot rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.data.names import in_natural_order
from pipeline.data.splits import Split
from pipeline.errors import InputError

MOST_CLASSES = 100_000


def number_labels(
    given: Mapping[Split, np.ndarray], classes: Sequence[str] | None, source: str
) -> tuple[list[str], dict[Split, np.ndarray]]:
    """The classes, and one whole number for each image. Labels that are numbers stay as given."""
    labels = {
        split: _one_each(values, f"The {split} labels in {source}")
        for split, values in given.items()
    }
    if any(values.dtype.kind in "SU" for values in labels.values()):
        texts = {split: values.astype(str).tolist() for split, values in labels.items()}
        classes = in_natural_order({name for names in texts.values() for name in names})
        number = {name: label for label, name in enumerate(classes)}
        return classes, {
            split: np.array([number[name] for name in texts[split]]) for split in texts
        }
    low = min(values.min(initial=0) for values in labels.values())
    high = max(values.max(initial=0) for values in labels.values())
    if low < 0 or high >= MOST_CLASSES:
        raise InputError(
            f"{source} has labels from {low} to {high}. Number the classes from 0, and leave out "
            "any images that have no label."
        )
    return list(classes or map(str, range(high + 1))), labels


def _one_each(values: np.ndarray, title: str) -> np.ndarray:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 1 and values.dtype.kind in "SU":
        return values
    if values.dtype.kind not in "buif" or not np.isfinite(values).all() or (values % 1).any():
        raise InputError(f"{title} should be whole numbers or names, with none missing.")
    if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        return values.argmax(1)
    if values.ndim != 1:
        raise InputError(
            f"{title} have shape {values.shape}, and are not one-hot. Each image needs exactly "
            "one class."
        )
    return values.astype(np.int64)
