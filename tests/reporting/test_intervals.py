import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from pipeline.reporting.intervals import mean_score, paired_difference, share


@given(st.integers(0, 300), st.integers(1, 300))
def test_a_shares_interval_is_scipys_wilson_interval(right, wrong):
    estimate = share(np.repeat([1, 0], [right, wrong]))
    expected = binomtest(right, right + wrong).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-9)


def test_the_other_intervals_cover_the_truth_95_times_in_100():
    difficulty = np.random.default_rng(0).random((3000, 300))
    first, second = difficulty < 0.45, (difficulty > 0.03) & (difficulty < 0.43)
    differences = [paired_difference(*pair) for pair in zip(first, second, strict=True)]
    assert 0.93 < np.mean([each.low <= 0.05 <= each.high for each in differences]) < 0.97
    means = [mean_score(row) for row in (first.astype(float) + second) / 2]
    assert 0.93 < np.mean([each.low <= 0.425 <= each.high for each in means]) < 0.97
    # Pairing is what makes it narrower than either figure's own interval.
    assert differences[0].high - differences[0].low < share(first[0]).high - share(first[0]).low
