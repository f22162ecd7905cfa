"""The optimiser step against Algorithm 1, written out plainly."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from pipeline.methods.base import Batch
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.randomness import Randomness
from pipeline.runtime.world import World
from pipeline.training.step import TrainingStep

STEPS, SIZE = 100, 16
SETTINGS = [f"train.batch_size={SIZE}", "model.name=small"]


def make_learner(precision="fp32", *overrides):
    recipe = load_recipe("cifar10-ncat", [*SETTINGS, *overrides])
    model = Classifier(Blueprint(model=recipe.model, classes=10, image_shape=(3, 16, 16)))
    return TrainingStep(model, recipe, STEPS, World(), precision)


def make_batch(step):
    generator = torch.Generator().manual_seed(step)
    images = torch.rand(SIZE, 3, 16, 16, generator=generator)
    return Batch(images, torch.randint(10, (SIZE,), generator=generator), Randomness(step))


def l1_step(x, gradient, budget):
    delta = torch.zeros(x.numel())
    x, gradient = x.flatten(), gradient.flatten()
    for pixel in gradient.abs().argsort(descending=True):
        full = 1 - x[pixel] if gradient[pixel] >= 0 else -x[pixel]
        delta[pixel] = full.sign() * min(full.abs(), budget)
        budget -= delta[pixel].abs()
    return delta


def algorithm_1(model, velocity, step, batch):
    x, y, share = batch.images, batch.labels, min(1, step / 90)
    weight, rate = 4 * step / STEPS, 0.1 * (1 - (step + 0.5) / STEPS) / 0.75

    def nuclear(matrix):
        return torch.linalg.svdvals(matrix).sum()

    noise = share * 4 / 255 * batch.randomness.on_device(x.device).fork("noise").signs_like(x)
    noisy, spare = (x + noise).clamp(0, 1).requires_grad_(), copy.deepcopy(model)
    logits = spare(noisy)
    objective = cross_entropy(logits, y, reduction="sum") + weight * nuclear(logits - spare(x))
    (gradient,) = torch.autograd.grad(objective, noisy)
    if step % 2 == 0:
        radius = share * 8 / 255
        delta = (noise + radius * gradient.sign()).clamp(-radius, radius)
    else:
        delta = torch.stack([l1_step(*pair, share * 12) for pair in zip(x, gradient, strict=True)])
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
    learner = make_learner()
    model = Classifier(learner.model.blueprint)
    velocity = [torch.zeros_like(parameter) for parameter in model.parameters()]
    average, decay = copy.deepcopy(floats(model)), math.exp(-1 / (0.064 * STEPS))
    for step in (first, 61 + 2 * (first == 61)):
        attacked = algorithm_1(model, velocity, step, make_batch(step))
        tau = 1 - (1 - decay) / (1 - decay ** (step + 1))
        average = {
            name: tau * average[name] + (1 - tau) * value for name, value in floats(model).items()
        }
        torch.testing.assert_close(
            learner.step(step, {0: make_batch(step)}), attacked, atol=1e-4, rtol=0
        )
        torch.testing.assert_close(floats(learner.model), floats(model), atol=2e-5, rtol=1e-4)
        torch.testing.assert_close(floats(learner.ema.model), average, atol=2e-5, rtol=1e-4)


def test_the_average_starts_from_the_first_step_and_not_from_random_weights():
    learner = make_learner()
    learner.step(0, {0: make_batch(0)})
    torch.testing.assert_close(floats(learner.ema.model), floats(learner.model))


def update_of(learner):
    before = nn.utils.parameters_to_vector(
        value.contiguous() for value in learner.model.parameters()
    )
    learner.step(60, {0: make_batch(0)})
    return (
        nn.utils.parameters_to_vector(value.contiguous() for value in learner.model.parameters())
        - before
    )


def with_loss_scale(learner, scale):
    learner.load_state_dict(learner.state_dict() | {"scaler/scale": torch.tensor(scale)})
    return learner


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_reduced_precision_takes_nearly_the_same_step(precision):
    learner = make_learner(precision)
    ours = update_of(with_loss_scale(learner, 1024.0) if precision == "fp16" else learner)
    exact = update_of(make_learner())
    assert (ours - exact).norm() / exact.norm() < {"bf16": 0.3, "fp16": 0.1}[precision]


def test_an_fp16_overflow_changes_nothing_but_the_scale():
    learner = with_loss_scale(make_learner("fp16"), 2.0**40)
    before = copy.deepcopy(learner.state_dict())
    learner.step(60, {0: make_batch(0)})
    learner.tally.check()
    after = learner.state_dict()
    assert [name for name in before if not torch.equal(before[name], after[name])] == [
        "scaler/scale"
    ]
    assert after["scaler/scale"] == 2.0**39
