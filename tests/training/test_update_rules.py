"""The optimisers, AWP and RAMP's epoch rule equal plain transcriptions of their definitions."""

import copy
import math
from collections import defaultdict

import pytest
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

from tests.support import make_step, random_pixels

RATE, MOMENTUM, DECAY, MUON_RATE, MUON_DECAY = 0.05, 0.8, 0.1, 0.03, 0.5
SETTINGS = [
    *(f"model.name={__file__}:network", "train.batch_size=8", "train.micro_batch=8"),
    *("data.flip=false", "data.crop_padding=0", "train.warmup=0", "train.steps=5"),
    *(f"train.learning_rate={RATE}", f"train.momentum={MOMENTUM}", f"train.weight_decay={DECAY}"),
]


def network(classes):
    """Its hidden matrices are a wide convolution and a tall dense layer."""
    first = [nn.Conv2d(3, 4, 4, stride=4, bias=False), nn.BatchNorm2d(4), nn.SiLU()]
    hidden = [nn.Conv2d(4, 3, 2, stride=2), nn.SiLU(), nn.Flatten(), nn.Linear(12, 20), nn.SiLU()]
    return nn.Sequential(*first, *hidden, nn.Linear(20, classes))


def gradients(model, images, labels):
    return torch.autograd.grad(cross_entropy(model(images), labels), list(model.parameters()))


def sgd(weight, gradient, state, factor):
    state["velocity"] = MOMENTUM * state["velocity"] + gradient + DECAY * weight
    return weight - factor * RATE * state["velocity"]


def adamw(weight, gradient, state, factor):
    """Loshchilov and Hutter (2019), with the recipe's momentum as β1."""
    state["steps"] += 1
    state["mean"] = MOMENTUM * state["mean"] + (1 - MOMENTUM) * gradient
    state["square"] = 0.999 * state["square"] + 0.001 * gradient**2
    mean = state["mean"] / (1 - MOMENTUM ** state["steps"])
    square = state["square"] / (1 - 0.999 ** state["steps"])
    return weight - factor * RATE * (mean / (square.sqrt() + 1e-8) + DECAY * weight)


def muon(weight, gradient, state, factor):
    """Jordan et al. (2024). A Newton–Schulz step is a polynomial of each singular value."""
    if weight.shape not in ((3, 4, 2, 2), (20, 12)):
        return sgd(weight, gradient, state, factor)
    state["velocity"] = MOMENTUM * state["velocity"] + gradient
    matrix = (gradient + MOMENTUM * state["velocity"]).flatten(1)
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    values = values / values.norm()
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    update = (left * values) @ right * math.sqrt(max(1, len(matrix) / matrix.shape[1]))
    return weight - factor * MUON_RATE * (update.view(weight.shape) + MUON_DECAY * weight)


def clipped(model, images, labels):
    found = gradients(model, images, labels)
    length = math.sqrt(sum(each.square().sum() for each in found))
    assert length > 0.1
    return [each * 0.1 / length for each in found]


def with_awp(model, images, labels):
    """FGSM, then the gradient at weights that are moved up the loss by 5% of each layer's norm."""
    images = images.requires_grad_()
    [slope] = torch.autograd.grad(cross_entropy(model(images), labels), images)
    attacked = (images + 8 / 255 * slope.sign()).clamp(0, 1).detach()
    moved = copy.deepcopy(model)
    for weight, gradient in zip(
        moved.parameters(), gradients(model, attacked, labels), strict=True
    ):
        if weight.dim() > 1:
            weight.data += 0.05 * weight.data.norm() * gradient / gradient.norm()
    return gradients(moved, attacked, labels)


def assert_same_weights(found, expected):
    torch.testing.assert_close(
        *(dict(each.named_parameters()) for each in (found, expected)), rtol=1e-3, atol=2e-5
    )


PLAIN, MUON = (
    "method.name=plain",
    [f"train.muon_rate={MUON_RATE}", f"train.muon_decay={MUON_DECAY}"],
)
FGSM = ["method.name=rfgsm", "method.random_start=false"]
CASES = {
    "sgd": ([PLAIN], gradients, sgd),
    "adamw": ([PLAIN, "train.optimizer=adamw"], gradients, adamw),
    "muon": ([PLAIN, "train.optimizer=muon", *MUON], gradients, muon),
    "clipping": ([PLAIN, "train.clip_grad=0.1"], clipped, sgd),
    "awp": ([*FGSM, "train.awp=0.05", "train.awp_start=0"], with_awp, sgd),
}


@pytest.mark.parametrize("name", CASES)
def test_five_steps_move_the_weights_as_defined(name):
    overrides, gradients_of, rule = CASES[name]
    step = make_step(*SETTINGS, *overrides)
    model, states = copy.deepcopy(step.model), defaultdict(lambda: defaultdict(float))
    for number in range(5):
        pixels, labels = random_pixels(8, seed=number)
        step(number, (pixels, labels))
        found = gradients_of(model, pixels.permute(0, 3, 1, 2) / 255, labels)
        factor = 1 - (number + 0.5) / 5  # The rate falls in a line, and is read at mid-step.
        for weight, gradient in zip(model.parameters(), found, strict=True):
            weight.data.copy_(rule(weight.data, gradient, states[weight], factor))
    assert_same_weights(step.model, model)


def test_awp_begins_after_its_warm_up():
    steps = [
        make_step(*SETTINGS, PLAIN, *each)
        for each in ([], ["train.awp=0.05", "train.awp_start=0.4"])
    ]
    are_equal = []
    for number in range(4):
        for step in steps:
            step(number, random_pixels(8))
        are_equal.append(torch.equal(*(next(step.model.parameters()) for step in steps)))
    assert are_equal == [True, True, False, False]


def test_each_ramp_epoch_blends_a_robust_run_and_a_clean_run_from_the_same_weights():
    attack = ["method.name=ramp", "method.steps=2", "threats.linf=0.3", "threats.l1=60"]
    ramp = make_step(*SETTINGS, *attack)
    robust, clean = (
        make_step(*SETTINGS, *attack, "method.clean_copy=false"),
        make_step(*SETTINGS, PLAIN),
    )
    cosines = []
    for epoch in range(2):
        starts = [each.detach().clone() for each in robust.model.parameters()]
        for number in (2 * epoch, 2 * epoch + 1):
            for step in (ramp, robust, clean):
                step(number, random_pixels(8, seed=number))
        ramp.end_epoch(epoch + 1)
        for start, *pair in zip(
            starts, robust.model.parameters(), clean.model.parameters(), strict=True
        ):
            robust_change, clean_change = (each.detach() - start for each in pair)
            cosines.append(
                cosine_similarity(robust_change.flatten(), clean_change.flatten(), dim=0)
            )
            for weight in pair:
                weight.data.copy_(
                    start + robust_change / 2 + max(cosines[-1], 0) * clean_change / 2
                )
        assert_same_weights(ramp.model, robust.model)
    assert min(cosines) < -0.05 and max(cosines) > 0.5  # Both sides of the rule have been met.
