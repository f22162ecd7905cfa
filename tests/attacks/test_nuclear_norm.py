import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline.attacks.nuclear_norm import mean_nuclear_norm


def value_and_gradient(function, rows):
    rows = rows.clone().requires_grad_()
    value = function(rows)
    return value.item(), torch.autograd.grad(value, rows)[0]


@given(
    st.integers(0, 1000),
    st.sampled_from([(64, 10), (64, 100), (8, 2), (5, 5)]),
    st.floats(0, 3),
    st.sampled_from([1e-6, 1, 1e4]),
)
def test_the_norm_and_its_gradient_equal_the_svds(seed, shape, log_condition, scale):
    generator = torch.Generator().manual_seed(seed)
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=generator), full_matrices=False)
    rows = scale * left * torch.logspace(0, -log_condition, min(shape)) @ right
    ours = value_and_gradient(lambda matrix: len(rows) * mean_nuclear_norm(matrix, 64), rows)
    exact = value_and_gradient(lambda matrix: torch.linalg.svdvals(matrix).sum(), rows.double())
    assert ours[0] == pytest.approx(exact[0], rel=1e-5)
    assert (ours[1] - exact[1]).abs().max() < 1e-3


def test_a_zero_matrix_has_a_zero_gradient():
    value, gradient = value_and_gradient(
        lambda rows: mean_nuclear_norm(rows, 64), torch.zeros(64, 10)
    )
    assert value == 0
    assert not gradient.any()


def test_a_large_batch_is_taken_in_groups_and_the_rest_is_a_smaller_one():
    rows = torch.randn(150, 10, generator=torch.Generator().manual_seed(0))
    expected = sum(torch.linalg.svdvals(group).sum() for group in rows.split(64)) / 150
    assert mean_nuclear_norm(rows, 64).item() == pytest.approx(expected.item(), rel=1e-5)


def test_a_nan_is_not_hidden():
    assert mean_nuclear_norm(torch.eye(4).fill_diagonal_(torch.nan), 64).isnan()
