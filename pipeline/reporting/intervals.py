"""95% intervals for the choice of test images. They do not cover the choice of a run's seed."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None
    deviation: float | None = None  # over seeds


def proportion(right: np.ndarray) -> Estimate:
    """The proportion of ones, with Wilson's interval, which stays sensible at 0% and 100%."""
    interval = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    return Estimate(float(right.mean()), float(interval.low), float(interval.high))


def mean_score(scores: np.ndarray) -> Estimate:
    """The mean of scores in [0, 1]. Agresti and Coull's interval adds two scores at each end."""
    padded = np.concatenate([scores, [0, 0, 1, 1]])
    centre, half = float(padded.mean()), _Z * float(padded.std()) / math.sqrt(len(padded))
    return Estimate(float(scores.mean()), max(0, centre - half), min(1, centre + half))


def paired_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """`first` − `second` on the same images, with Agresti and Min's interval for pairs."""
    change = first.astype(float) - second
    # Half an image is added to each of the four cells of the two-by-two table.
    count, total, squares = len(change) + 2, float(change.sum()), float((change**2).sum()) + 1
    centre, half = total / count, _Z * math.sqrt(squares - total**2 / count) / count
    return Estimate(float(change.mean()), max(-1, centre - half), min(1, centre + half))
