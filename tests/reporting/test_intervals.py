import numpy as np
import pytest

from pipeline.reporting.intervals import mean_score, paired_difference, proportion


def test_a_proportions_interval_ends_where_the_score_test_rejects():
    estimate = proportion(np.arange(263) < 81)
    for end in (estimate.low, estimate.high):
        assert abs(81 / 263 - end) == pytest.approx(1.959964 * (end * (1 - end) / 263) ** 0.5)
    assert proportion(np.zeros(20)).low == 0 < proportion(np.zeros(20)).high


def test_the_other_intervals_cover_the_truth_95_times_in_100():
    difficulty = np.random.default_rng(0).random((3000, 300))
    first, second = difficulty < 0.45, (difficulty > 0.03) & (difficulty < 0.43)
    differences = [paired_difference(*pair) for pair in zip(first, second, strict=True)]
    assert 0.93 < np.mean([each.low <= 0.05 <= each.high for each in differences]) < 0.97
    means = [mean_score(row) for row in (first.astype(float) + second) / 2]
    assert 0.93 < np.mean([each.low <= 0.425 <= each.high for each in means]) < 0.97
    # Pairing is what makes it narrower than either figure's own interval.
    assert (
        differences[0].high - differences[0].low
        < proportion(first[0]).high - proportion(first[0]).low
    )
