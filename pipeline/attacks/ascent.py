"""Plain multi-step attacks and random noise, with which the masking checks compare a suite."""

from collections.abc import Callable

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, input_gradient
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat


def ascend(
    model: Model,
    images: Tensor,
    start: Tensor,
    threat: Threat,
    objective: Callable[[Tensor], Tensor],
    steps: int,
) -> Tensor:
    """Frank–Wolfe ascent of the objective, with no early exit. One step is the steepest step."""
    point = start
    for step in range(steps):
        _, gradient = input_gradient(model, point, objective)
        point = point.lerp(threat.steepest(images, gradient), 2 / (step + 2)).clamp(0, 1)
    return point if threat.convex else threat.project(images, point)


def noise_attack(
    model: Model, images: Tensor, labels: Tensor, threat: Threat, randomness: Randomness, draws: int
) -> Tensor:
    """Random points on the edge of the ball; for each image, one that is misclassified, if any."""
    attacked = images.clone()
    for draw in range(draws):
        points = threat.steepest(images, randomness.fork(draw).normal_like(images))
        with torch.no_grad():
            wrong = model(points).argmax(1) != labels
        attacked[wrong] = points[wrong]
    return attacked
