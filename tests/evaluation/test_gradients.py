import io
import math

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import pipeline
from benchmarks.resnet2b import build
from pipeline.data.dataset import held_out_images
from pipeline.data.opening import open_dataset
from pipeline.evaluation.gradients import check_gradients
from pipeline.threats import make_threats
from tests.support import CPU, Wrapped, linear_problem, quantise

RADII = {"linf": 8 / 255}


class Mirrored(nn.Module):
    """An ensemble with its own mirror image, of whose gradient only `kept` gets through."""

    def __init__(self, model, weight=0.5, kept=0):
        super().__init__()
        self.model, self.weight, self.kept = model, weight, kept

    def forward(self, images):
        other = self.model(images.flip(3))
        return self.model(images).lerp(other.detach().lerp(other, self.kept), self.weight)


def ripple(images):
    return -torch.sin(2 * math.pi * 255 * images) / (2 * math.pi * 255)


def straight_through(change):
    return lambda images: images + (change(images.detach()) - images).detach()


def jpeg(images):
    def compressed(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
        return np.array(Image.open(file))

    pixels = (images * 255).round().byte().permute(0, 2, 3, 1).numpy()
    return torch.tensor(np.array(list(map(compressed, pixels)))).permute(0, 3, 1, 2) / 255


def sawtooth(logits):
    """Every decision is kept, but the gap between the best two falls wherever it truly rises."""
    best, places = logits.topk(2)
    gap = best[:, :1] - best[:, 1:]
    return logits.scatter_add(1, places[:, :1], 3 * (gap.floor() + 1 - gap) + 1 - gap)


def test_an_exact_gradient_that_leads_away_from_the_boundary_is_flagged():
    model, images, _ = linear_problem(10)
    altered = Wrapped(model, after=lambda logits: sawtooth(logits / 20))
    with torch.no_grad():
        found = check_gradients(altered, images, make_threats(RADII), 32)
    assert "a step against the model's gradient" in found.warnings[0]


MISLEADING = {
    "half detached": Mirrored,
    "a quarter detached": lambda model: Mirrored(model, weight=0.25),
    "soft rounding": lambda model: Wrapped(model, before=lambda images: images + ripple(images)),
    "straight-through JPEG": lambda model: Wrapped(model, before=straight_through(jpeg)),
}
HONEST = {
    "as it is": lambda model: model,
    "mirrored": lambda model: Mirrored(model, kept=1),
    "straight-through rounding": lambda model: Wrapped(model, before=straight_through(quantise)),
}


def problem():
    """As `linear_problem`, with 8-bit pixels and margins wide enough for many to survive."""
    model, images, _ = linear_problem(3, count=40, side=4)
    return model, quantise(images)


def evaluated(model, images, suite="fast", **sizes):
    return pipeline.evaluate(model, images, model(images).argmax(1), RADII, suite, **sizes)


@pytest.mark.parametrize("sizes", [{}, {"batch_size": 3}, {"chunk_size": 5}])
@pytest.mark.parametrize("kind", MISLEADING)
def test_misleading_gradients_are_flagged_whatever_the_batch_and_the_chunk(kind, sizes):
    model, images = problem()
    with pytest.warns(UserWarning, match="MAY BE FAR TOO HIGH"):
        assert not evaluated(MISLEADING[kind](model), images, **sizes).trusted


@pytest.mark.parametrize("suite", ["apgd", "standard"])
def test_they_are_flagged_under_the_librarys_suites_and_on_few_images(suite):
    model, images = problem()
    with pytest.warns(UserWarning, match="not that of its outputs"):
        assert not evaluated(Mirrored(model), images[:2], suite).trusted


@pytest.mark.parametrize("kind", HONEST)
def test_useful_gradients_are_not_flagged(kind):
    model, images = problem()
    result = evaluated(HONEST[kind](model), images)
    assert result.trusted
    assert not result.warnings
    assert max(result.gradient_errors.values()) < 0.01


def test_a_rugged_model_that_its_gradients_break_is_not_flagged():
    torch.manual_seed(0)
    layers = [nn.Flatten()]
    for _ in range(12):
        layers += [nn.Linear(192, 192), nn.BatchNorm1d(192, momentum=1), nn.ReLU()]
    model, images = nn.Sequential(*layers, nn.Linear(192, 10)), torch.rand(64, 3, 8, 8)
    model(images)
    result = evaluated(model.eval(), images)
    assert result.gradient_errors["linf"] > 0.45
    assert result.trusted


@pytest.mark.parametrize(
    ("hide", "message"),
    [
        (quantise, "is zero"),
        (lambda images: images.detach(), "is zero"),
        (lambda images: images + (images * 0).sqrt(), "NaN or infinite"),
    ],
)
def test_gradients_that_are_zero_or_not_finite_are_named(hide, message):
    model, images = problem()
    with pytest.warns(UserWarning) as caught:
        assert not evaluated(Wrapped(model, before=hide), images).trusted
    assert any(message in str(warning.message) for warning in caught)


@pytest.mark.parametrize("kind", [*MISLEADING, *HONEST])
def test_around_resnet2b_only_the_misleading_kinds_are_flagged(real_cifar, kind):
    images, _ = held_out_images(open_dataset(real_cifar), "test", range(32), CPU)
    model = (MISLEADING | HONEST)[kind](build()).requires_grad_(False)
    threats = make_threats({"linf": 8 / 255, "l2": 0.5, "l1": 12})
    assert bool(check_gradients(model, images, threats, 32).warnings) == (kind in MISLEADING)
