import pytest
import torch
from torch import nn

import pipeline
from pipeline.errors import PipelineError
from pipeline.evaluation.verifier import Verifier
from pipeline.threats import make_threat
from tests.support import Wrapped, linear_problem

RADII = {"linf": 0.03}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"after": lambda logits: logits.softmax(1)}, "probabilities"),
        ({"after": lambda logits: logits[:, :4]}, "has 4 output"),
        ({"after": lambda logits: logits.half()}, "float16"),
        ({"after": lambda logits: (logits, logits)}, "returns tuple"),
        ({"after": lambda logits: logits * torch.nan}, "NaN"),
        ({"after": lambda logits: logits - logits.mean(0)}, "rest of its batch"),
        ({"after": lambda logits: logits - logits.mean(0) + torch.randn(10)}, "rest of its batch"),
        ({"after": lambda logits: logits * 0 - torch.inf}, "infinite"),
        ({"before": lambda images: images[:, :1]}, "fails on float32 images"),
    ],
)
def test_a_model_that_attacks_cannot_measure_is_refused(changes, message):
    model, images, labels = linear_problem(10)
    with pytest.raises(ValueError, match=message):
        pipeline.evaluate(Wrapped(model, **changes), images, labels, RADII, "fast")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda images: images - 0.5, "normalise inside the model"),
        (lambda images: images * 255, "normalise inside the model"),
        (lambda images: images * torch.nan, "normalise inside the model"),
        (lambda images: (images * 255).byte(), "divide by 255"),
        (lambda images: images[0], "count, channels"),
    ],
)
def test_images_outside_the_unit_range_are_refused(change, message):
    model, images, labels = linear_problem(10)
    with pytest.raises(ValueError, match=message):
        pipeline.evaluate(model, change(images), labels, RADII, "fast")


def test_a_model_in_training_mode_is_evaluated_out_of_it_and_left_as_it_was():
    model, images, labels = linear_problem(10)
    noisy = nn.Sequential(nn.Dropout(), nn.BatchNorm2d(3, eps=1e-12), model).train()
    result = pipeline.evaluate(noisy, images, labels, RADII, "fast")
    assert result.robust == pipeline.evaluate(model, images, labels, RADII, "fast").robust
    assert all(module.training for module in noisy.modules())
    assert all(value.requires_grad and value.grad is None for value in noisy.parameters())
    assert not noisy[1].running_mean.any()


def test_pixels_that_rounding_left_outside_the_unit_range_are_taken_as_clean():
    model, images, labels = linear_problem(10)
    rounded = images.where(images > 0, -3e-8).where(images < 1, 1 + 2**-23)
    assert rounded.min() < 0 < 1 < rounded.max()
    plain, found = (
        pipeline.evaluate(model, each, labels, RADII, "fast") for each in (images, rounded)
    )
    assert found.model_dump() == plain.model_dump()


def _with_cudnn_flags(images):
    with torch.backends.cudnn.flags(enabled=False):
        assert not torch.backends.cuda.matmul.allow_tf32
        return images


@pytest.mark.parametrize("suite", ["fast", "apgd"])
@pytest.mark.parametrize(
    "changes",
    [
        {"before": lambda images: images.clamp_(0, 1)},
        {"before": lambda images: images.mul_(2).clone().div_(2)},
        {"before": _with_cudnn_flags},
        {"after": lambda logits: torch.cat([logits, logits - torch.inf], 1)},
    ],
)
def test_a_model_with_harmless_habits_scores_as_it_does_without_them(changes, suite):
    model, images, labels = linear_problem(3, count=24)
    given = images.clone()
    found = pipeline.evaluate(Wrapped(model, **changes), images, labels, RADII, suite)
    plain = pipeline.evaluate(model, images, labels, RADII, "fast")
    assert 0 < plain.union < 1
    assert found.per_image["linf"].tolist() == plain.per_image["linf"].tolist()
    assert found.warnings == []
    assert torch.equal(images, given)


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_the_verifier_counts_a_rounding_error_and_stops_at_a_real_one(norm):
    verifier = Verifier(
        lambda x: torch.stack([x[:, 0, 0, 0] * 0 + 0.6, x[:, 0, 0, 0]], 1),
        torch.full((1, 3, 4, 4), 0.5),
        torch.tensor([0]),
        1,
    )

    def judged(change, radius=0.25):
        def attack(model, images, *_):
            images[0, 0, 0, 0] += change
            return images

        return verifier.attack(attack, make_threat(norm, radius), verifier.clean())[0].item()

    assert judged(0.05)
    assert not judged(0.25 + 1e-6)
    for change, radius in ((0.251, 0.25), (0.51, 0.9), (torch.nan, 0.25)):
        with pytest.raises(PipelineError, match="left its"):
            judged(change, radius)
