import random

import numpy as np
import pytest
import torch
from pyautoattack import AutoAttack

import pipeline
from pipeline.attacks.suites import Suite
from tests.support import Wrapped, linear_problem

pytestmark = pytest.mark.filterwarnings("ignore:The model is random")
RADII = {"linf": 0.01}


def noise(images):
    return images + 0.02 * torch.randn_like(images)


class Idle(Suite):
    def attack(self, model, images, *_):
        return images


@pytest.mark.parametrize(
    "changes",
    [
        {"before": noise, "after": lambda logits: torch.cat([logits, logits[:, :1] - 1e9], 1)},
        {"before": noise, "after": lambda logits: logits + 1000},
        {"before": lambda images: images.flip(3) if random.random() < 0.3 else images},
        {"after": lambda logits: logits + torch.tensor(np.random.rand(10)).float()},
    ],
)
def test_a_random_model_is_found_to_be_random(changes):
    model, images, labels = linear_problem(10, count=8)
    with pytest.warns(UserWarning, match="model is random"):
        result = pipeline.evaluate(Wrapped(model, **changes), images, labels, RADII, "fast")
    assert result.random
    assert result.trusted


def test_a_suite_that_does_not_declare_for_random_models_refuses_one():
    model, images, labels = linear_problem(10)
    with pytest.raises(ValueError, match="overstate the robustness of a random model"):
        pipeline.evaluate(Wrapped(model, before=noise), images, labels, RADII, Idle)


def test_several_radii_give_no_image_a_second_chance():
    """The radii are all negligible, so every figure estimates the same one."""
    model, images, labels = linear_problem(3, count=2000, side=2)
    noisy = Wrapped(model, before=lambda images: images + 0.3 * torch.randn_like(images))
    radii, sizes = {"linf": [1e-6, 2e-6, 3e-6]}, {"batch_size": 2000}
    result = pipeline.evaluate(noisy, images, labels, radii, "fast", **sizes)
    figures = [threat.accuracy for threat in result.threats.values()]
    assert max(figures) - min(figures) < 0.03 < 0.1 < result.clean - max(figures)


def test_a_noisy_model_scores_as_under_the_librarys_rand_version():
    model, images, labels = linear_problem(3, count=2000, side=2)
    noisy, radii = Wrapped(model, before=noise), {"linf": 0.04}
    library = AutoAttack(noisy, eps=0.04, seed=0, version="rand")
    _, predictions = library.run_standard_evaluation(images, labels, batch_size=2000)
    expected = float((predictions == labels).float().mean())
    sizes = {"chunk_size": 2000, "batch_size": 2000}
    ours = pipeline.evaluate(noisy, images, labels, radii, "standard", **sizes)
    fast = pipeline.evaluate(noisy, images, labels, radii, "fast", **sizes)
    assert 0.2 < expected < ours.clean - 0.1
    assert ours.union == pytest.approx(expected, abs=0.02)
    assert fast.union == pytest.approx(expected, abs=0.02)
    assert pipeline.evaluate(noisy, images, labels, radii, "fast", **sizes).union == fast.union
