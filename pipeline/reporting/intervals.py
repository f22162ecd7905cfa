"""95% intervals for the choice of test images. They say nothing of a run's seed."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None
    deviation: float | None = None  # over seeds


def share(right: np.ndarray) -> Estimate:
    """Wilson's score interval, which stays sensible at 0% and 100%."""
    count, value = len(right), float(right.mean())
    centre = value + _Z**2 / (2 * count)
    half = _Z * math.sqrt(value * (1 - value) / count + (_Z / (2 * count)) ** 2)
    low, high = ((centre + side * half) / (1 + _Z**2 / count) for side in (-1, 1))
    return Estimate(value, max(0, low), min(1, high))


def mean_score(scores: np.ndarray) -> Estimate:
    """For scores between 0 and 1: Agresti and Coull's interval, with two more at each end."""
    padded = np.concatenate([scores, [0, 0, 1, 1]])
    centre, half = float(padded.mean()), _Z * float(padded.std()) / math.sqrt(len(padded))
    return Estimate(float(scores.mean()), max(0, centre - half), min(1, centre + half))


def paired_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """`first` − `second` on the same images: Agresti and Min's interval for matched pairs."""
    change = first.astype(float) - second
    # Half an image is added to each of the four cells of the two-by-two table.
    count, total, squares = len(change) + 2, float(change.sum()), float((change**2).sum()) + 1
    centre, half = total / count, _Z * math.sqrt(squares - total**2 / count) / count
    return Estimate(float(change.mean()), max(-1, centre - half), min(1, centre + half))
