import numpy as np
import torch
from scipy import stats

from pipeline.runtime.randomness import Randomness

LIKE = torch.empty(100_000)


def test_draws_follow_their_distributions():
    randomness = Randomness(0).fork("test")
    assert stats.kstest(randomness.uniform_like(LIKE), "uniform", (-1, 2)).pvalue > 0.001
    assert stats.kstest(randomness.normal_like(LIKE), "norm").pvalue > 0.001
    assert (
        stats.chisquare(randomness.integers(9, LIKE.shape, LIKE.device).bincount()).pvalue > 0.001
    )


def test_neighbouring_pixels_steps_and_seeds_are_uncorrelated():
    draws = [Randomness(seed).fork(step).signs_like(LIKE) for seed in range(3) for step in range(3)]
    draws += [draws[0].roll(shift) for shift in (1, 2, 32, 1024, 3072)]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4.5 / len(LIKE) ** 0.5
