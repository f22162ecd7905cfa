"""The optimiser step against Algorithm 1, written out plainly."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler

from pipeline.models.classifier import Classifier
from pipeline.runtime.randomness import Randomness
from pipeline.runtime.world import World
from pipeline.training.state import step_state
from tests.support import make_step, random_pixels

STEPS, SIZE = 100, 16
SETTINGS = [
    f"train.batch_size={SIZE}",
    "model.name=small",
    "data.crop_padding=0",
    "data.flip=false",
]


def step_of(precision="fp32", *overrides):
    return make_step(*SETTINGS, *overrides, precision=precision, recipe="cifar10-ncat")


def make_batch(step):
    return random_pixels(SIZE, step)


def l1_step(x, gradient, budget):
    delta = torch.zeros(x.numel())
    x, gradient = x.flatten(), gradient.flatten()
    for pixel in gradient.abs().argsort(descending=True):
        full = 1 - x[pixel] if gradient[pixel] >= 0 else -x[pixel]
        delta[pixel] = full.sign() * min(full.abs(), budget)
        budget -= delta[pixel].abs()
    return delta


def algorithm_1(model, velocity, step, batch):
    x, y, fraction = batch[0].permute(0, 3, 1, 2).contiguous() / 255, batch[1], min(1, step / 90)
    weight, rate = 4 * step / STEPS, 0.1 * (1 - (step + 0.5) / STEPS) / 0.75

    def nuclear(matrix):
        return torch.linalg.svdvals(matrix).sum()

    key = torch.tensor(Randomness(0).fork("slot", step, 0).key)
    noise = fraction * 4 / 255 * Randomness(0, key).fork("noise").signs_like(x)
    noisy, spare = (x + noise).clamp(0, 1).requires_grad_(), copy.deepcopy(model)
    logits = spare(noisy)
    objective = cross_entropy(logits, y, reduction="sum") + weight * nuclear(logits - spare(x))
    (gradient,) = torch.autograd.grad(objective, noisy)
    if step % 2 == 0:
        radius = fraction * 8 / 255
        delta = (noise + radius * gradient.sign()).clamp(-radius, radius)
    else:
        delta = torch.stack(
            [l1_step(*pair, fraction * 12) for pair in zip(x, gradient, strict=True)]
        )
    attacked = (x + delta.view_as(x)).clamp(0, 1)

    seen = {
        layer: [] for layer in model.modules() if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm1d)
    }
    before = {layer: (layer.running_mean.clone(), layer.running_var.clone()) for layer in seen}
    hooks = [
        layer.register_forward_pre_hook(
            lambda layer, inputs: seen[layer].append(inputs[0].detach())
        )
        for layer in seen
    ]
    clean = model(x)
    loss = cross_entropy(clean, y, reduction="sum") + weight * nuclear(model(attacked) - clean)
    gradients = torch.autograd.grad(loss / SIZE, list(model.parameters()))
    for parameter, speed, gradient in zip(model.parameters(), velocity, gradients, strict=True):
        speed.copy_(0.9 * speed + gradient + 5e-4 * parameter.data)
        parameter.data -= rate * speed
    for hook, (layer, inputs) in zip(hooks, seen.items(), strict=True):
        hook.remove()
        axes = [0, *range(2, inputs[0].dim())]
        layer.running_mean = 0.9 * before[layer][0] + 0.05 * sum(each.mean(axes) for each in inputs)
        layer.running_var = 0.9 * before[layer][1] + 0.05 * sum(each.var(axes) for each in inputs)
    return attacked


def floats(model):
    return {name: value for name, value in model.state_dict().items() if value.is_floating_point()}


@pytest.mark.parametrize("first", [60, 61])
def test_steps_equal_a_plain_transcription(first):
    ours = step_of()
    model = Classifier(ours.model.blueprint)
    velocity = [torch.zeros_like(parameter) for parameter in model.parameters()]
    average, decay = copy.deepcopy(floats(model)), math.exp(-1 / (0.064 * STEPS))
    for step in (first, 61 + 2 * (first == 61)):
        attacked = algorithm_1(model, velocity, step, make_batch(step))
        tau = 1 - (1 - decay) / (1 - decay ** (step + 1))
        average = {
            name: tau * average[name] + (1 - tau) * value for name, value in floats(model).items()
        }
        ours(step, make_batch(step))
        torch.testing.assert_close(ours.shown[1], attacked, atol=1e-4, rtol=0)
        torch.testing.assert_close(floats(ours.model), floats(model), atol=2e-5, rtol=1e-4)
        torch.testing.assert_close(floats(ours.ema.model), average, atol=2e-5, rtol=1e-4)


def test_the_average_starts_from_the_first_step_and_not_from_random_weights():
    ours = step_of()
    ours(0, make_batch(0))
    torch.testing.assert_close(floats(ours.ema.model), floats(ours.model))


def update_of(ours):
    before = nn.utils.parameters_to_vector(value.contiguous() for value in ours.model.parameters())
    ours(60, make_batch(0))
    return (
        nn.utils.parameters_to_vector(value.contiguous() for value in ours.model.parameters())
        - before
    )


def with_loss_scale(ours, scale):
    ours.updater.scaler.load_state_dict(ours.updater.scaler.state_dict() | {"scale": scale})
    return ours


@pytest.mark.parametrize(
    ("precision", "method", "error"),
    # On an untrained network, the nuclear norm of a small drift amplifies rounding several times.
    [
        ("bf16", "plain", 0.05),
        ("fp16", "plain", 0.01),
        ("bf16", "ncat", 0.5),
        ("fp16", "ncat", 0.15),
    ],
)
def test_reduced_precision_takes_nearly_the_same_step(precision, method, error):
    ours = step_of(precision, f"method.name={method}")
    found = update_of(with_loss_scale(ours, 1024.0) if precision == "fp16" else ours)
    exact = update_of(step_of("fp32", f"method.name={method}"))
    assert (found - exact).norm() / exact.norm() < error


@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_an_fp16_overflow_changes_nothing_but_the_scale(optimizer):
    ours = with_loss_scale(step_of("fp16", f"train.optimizer={optimizer}"), 2.0**40)
    before = copy.deepcopy(step_state(ours, World()))
    ours(60, make_batch(0))
    ours.metrics.check()
    after = step_state(ours, World())
    assert [name for name in before if not before[name].equal(after[name])] == ["updater/outline"]
    assert ours.updater.scaler.get_scale() == 2.0**39


def test_clipping_bounds_the_length_of_the_first_update():
    plain = ["train.weight_decay=0", "train.schedule=step", "train.milestones=null"]
    free, clipped = (
        update_of(step_of("fp32", *plain, f"train.clip_grad={most}")) for most in ("null", 0.01)
    )
    assert clipped.norm().item() == pytest.approx(0.1 * 0.01, rel=0.01)
    assert torch.cosine_similarity(free, clipped, dim=0) > 0.999


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("linear", lambda optimizer: lr_scheduler.PolynomialLR(optimizer, 200)),
        ("cosine", lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 200)),
        ("step", lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [100, 150])),
    ],
)
def test_each_schedule_is_torchs_at_the_middle_of_each_step(name, reference):
    ours = step_of("fp32", f"train.schedule={name}", "train.warmup=0")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler, rates = reference(optimizer), []
    for _ in range(200):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert [ours.learning_rate(step) for step in range(STEPS)] == pytest.approx(rates[1::2])
