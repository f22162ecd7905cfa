import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize

from pipeline.runtime.randomness import Randomness
from pipeline.threats import make_threat

ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}
seeds = st.integers(0, 10_000)


def problem(seed, side=4, count=3):
    """Images with many pixels at 0 and 1, and a gradient with some zeros."""
    generator = torch.Generator().manual_seed(seed)
    shape = (count, 3, side, side)
    images = (1.4 * torch.rand(shape, generator=generator) - 0.2).clamp(0, 1)
    gradient = torch.randn(shape, generator=generator)
    return images, gradient * (torch.rand(shape, generator=generator) > 0.1)


def l1_optimum(image, gradient, radius):
    """Variables: how far each pixel goes up, then how far it goes down."""
    x, g = image.flatten().double().numpy(), gradient.flatten().double().numpy()
    bounds = [(0, room) for room in np.concatenate([1 - x, x])]
    return -linprog(np.concatenate([-g, g]), np.ones((1, 2 * len(x))), [radius], bounds=bounds).fun


@given(seeds, st.floats(0.01, 60), st.sampled_from([4, 12]))
def test_the_l1_step_is_the_linear_programmes_optimum(seed, radius, side):
    images, gradient = problem(seed, side, count=2)
    gains = ((make_threat("l1", radius).steepest(images, gradient) - images) * gradient).sum(
        (1, 2, 3)
    )
    optima = [l1_optimum(*pair, radius) for pair in zip(images, gradient, strict=True)]
    assert gains.tolist() == pytest.approx(optima, rel=1e-4, abs=1e-5)


def test_the_l1_step_spends_its_budget_on_a_nearly_white_image():
    images, gradient = torch.full((1, 3, 32, 32), 254 / 255), problem(0, 32, 1)[1].abs()
    moved = make_threat("l1", 6).steepest(images, gradient) - images
    assert (moved * gradient).sum() == pytest.approx(l1_optimum(images, gradient, 6), rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_l2_step_is_a_solvers_optimum(seed):
    images, gradient = problem(seed, count=1)
    x, g = images.flatten().double().numpy(), gradient.flatten().double().numpy()
    best = minimize(
        lambda move: -g @ move,
        np.zeros_like(x),
        bounds=list(zip(-x, 1 - x, strict=True)),
        constraints={"type": "ineq", "fun": lambda move: 1 - move @ move},
    )
    gain = ((make_threat("l2", 1).steepest(images, gradient) - images) * gradient).sum()
    assert gain == pytest.approx(-best.fun, rel=1e-3)


@given(
    seeds, st.sampled_from(list(ORDERS)), st.floats(0, 0.9), st.sampled_from([0, 1e-30, 1, 1e30])
)
def test_every_operation_stays_inside_the_ball_and_the_box(seed, norm, share, scale):
    images, direction = problem(seed, side=8)
    radius = share * {"linf": 1, "l2": 5, "l1": 50}[norm]
    threat, noise = make_threat(norm, radius), 0.1 * direction.flip(0).sign()
    for result in (
        threat.steepest(images, direction * scale),
        threat.single_step(images, noise, direction * scale),
        threat.project(images, images + direction),
        threat.random_start(images, Randomness(seed)),
    ):
        sizes = np.linalg.norm((result.double() - images).flatten(1), ORDERS[norm], axis=1)
        assert sizes.max() <= radius * (1 + 1e-5) + 1e-5
        assert 0 <= result.min() <= result.max() <= 1


@given(seeds, st.sampled_from(list(ORDERS)))
def test_no_allowed_image_is_nearer_than_the_projection(seed, norm):
    """p is the projection of y on a convex set exactly if no q there has (y − p)·(q − p) > 0."""
    images, direction = problem(seed)
    threat = make_threat(norm, {"linf": 0.1, "l2": 0.7, "l1": 3}[norm])
    points = images + 0.3 * direction
    projected = threat.project(images, points)
    farthest = threat.steepest(images, points - projected)
    assert ((points - projected) * (farthest - projected)).sum((1, 2, 3)).max() < 1e-4


@given(seeds, st.integers(1, 3))
def test_l0_takes_the_pixels_that_a_search_of_all_choices_takes(seed, count):
    (images, gradient), threat = problem(seed, side=3, count=1), make_threat("l0", count)
    masks = torch.eye(9)[torch.combinations(torch.arange(9), count)].sum(1).view(-1, 1, 3, 3)
    points, steepest = images + gradient, threat.steepest(images, gradient)
    gains = (masks * ((gradient > 0).float() - images) * gradient).sum((1, 2, 3))
    assert float(((steepest - images) * gradient).sum()) == pytest.approx(
        float(gains.max()), abs=1e-5
    )
    distances = (images.lerp(points.clamp(0, 1), masks) - points).flatten(1).norm(dim=1)
    nearest = threat.project(images, points)
    assert float((nearest - points).norm()) == pytest.approx(float(distances.min()), abs=1e-5)
    assert max(threat.size(each - images) for each in (steepest, nearest)) <= count
