"""Reasons to doubt a figure, other than the model's gradients. This module needs no torch."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from pipeline.artifacts.evaluations import ModelInfo

# With fewer images than this, of a class or in all, a pattern in the predictions shows nothing.
_FEWEST_IMAGES = 10


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Yields a list that gathers every warning logged meanwhile, to be kept with the results."""
    warnings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage())

    logger, handler = logging.getLogger("pipeline"), Collector(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield warnings
    finally:
        logger.removeHandler(handler)


def training_doubts(model: ModelInfo) -> list[str]:
    doubts = [model.collapse] if model.collapse else []
    if model.unfinished:
        doubts.append(
            f"The run was unfinished: these weights are from step {model.step} of "
            f"{model.total_steps} of training."
        )
    return doubts


def chance_doubts(clean: float, images: int, classes: int) -> list[str]:
    """A model that guesses is usually being given the wrong classes, pixels or weights."""
    chance = 1 / max(classes, 2)
    luck = 2 * math.sqrt(chance * (1 - chance) / images) if images >= 3 * _FEWEST_IMAGES else 0
    if clean >= chance + max(min(0.1 * (1 - chance), 2 * chance), luck):
        return []
    return [
        f"With no attack, accuracy is {clean:.1%}, and chance is {chance:.1%}. Check that the "
        "model is trained, and that its normalisation and the order of its classes suit the data."
    ]


def order_doubts(labels: np.ndarray, test_images: int | None, classes: int) -> list[str]:
    """The first images of a test set that is sorted by class are no sample of it."""
    present, runs = len(np.unique(labels)), 1 + int((labels[1:] != labels[:-1]).sum())
    is_part = _FEWEST_IMAGES <= len(labels) < (test_images or 0)
    if is_part and runs == present < min(classes, len(labels) / 2):
        return [
            f"The test set seems to be sorted by class: these {len(labels):,} images hold only "
            f"{present} of its {classes} classes. Evaluate all of it, or shuffle it first."
        ]
    return []


def prediction_doubts(
    labels: np.ndarray, predictions: np.ndarray, classes: Sequence[str]
) -> list[str]:
    """Patterns that a weak model does not show, but a broken or mismatched one does."""
    common, counts = np.unique(labels, return_counts=True)
    if len(labels) >= _FEWEST_IMAGES and len(common) > 1 and len(set(predictions)) == 1:
        return ["The model gives every image the same class, which no attack needs to change."]
    for label in common[counts >= _FEWEST_IMAGES]:
        given = predictions[labels == label]
        other = int(np.bincount(given.clip(0)).argmax())
        if (
            (given == label).mean() < 0.1
            and (given == other).mean() > 0.5
            and (theirs := predictions[labels == other]).size
            and (theirs == other).mean() < 0.1
        ):
            return [
                f"The model takes most images of the class {classes[label]} for {classes[other]}, "
                "but hardly any of that class's own. Its classes may be in another order."
            ]
    return []
