"""Attacks bounded in perceptual distance (Laidlaw, Singla and Feizi, 2021).

The distance is ℓ2 between a network's feature maps, each normalised over its channels and divided
by the square root of its area. It has no learned weights, unlike the `lpips` package's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pipeline.attacks.gradient import Model, dot, margin, per_image
from pipeline.models.features import with_feature_maps
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat
from pipeline.threats.l2 import unit_length
from pipeline.threats.perceptual import PERCEPTUAL_BISECTIONS, PPGD

_CONJUGATE_STEPS = 5
_FIRST_NOISE = 0.01
_NUDGE = 0.01  # the ℓ2 length of a finite difference


@dataclass(frozen=True)
class Perception:
    """A classifier, run by `model`, and the network that measures distance, if it is another."""

    model: Model
    classifier: nn.Module
    lpips_network: nn.Module | None

    def maps(self, images: Tensor) -> list[Tensor]:
        if self.lpips_network:
            return with_feature_maps(self.lpips_network, self.lpips_network, images)[1]
        return with_feature_maps(self.classifier, self.model, images)[1]

    def embed(self, images: Tensor) -> Tensor:
        return _embedding(self.maps(images))

    def logits_and_embedding(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.lpips_network:
            return self.model(images), self.embed(images)
        logits, maps = with_feature_maps(self.classifier, self.model, images)
        return logits, _embedding(maps)


@torch.no_grad()
def ppgd_attack(
    model: Model, images: Tensor, labels: Tensor, threat: Threat, seed: int, batch_size: int
) -> Tensor:
    """Steepest ascent of the margin under the perceptual metric, until an image is wrong.

    The images are one batch.
    """
    assert isinstance(threat, PPGD) and threat.classifier
    perception = Perception(model, threat.classifier, threat.lpips_network)
    bound, steps, randomness = threat.radius, threat.steps, Randomness(seed).fork(0)
    origin = perception.embed(images)
    points = _project(perception, images, origin, _noisy(images, randomness), bound)
    left = torch.arange(len(images), device=images.device)
    for step in range(steps):
        here = points[left].requires_grad_()
        with torch.enable_grad():
            logits, embedding = perception.logits_and_embedding(here)
            gradient = _pull_back(margin(logits, labels[left]).sum(), here)
        right = logits.argmax(1) == labels[left]
        if not right.any():
            break

        def push_forward(direction: Tensor, at: Tensor = here, was: Tensor = embedding) -> Tensor:
            """The Jacobian times a direction, by a finite difference."""
            length = direction.flatten(1).norm(dim=1, keepdim=True)
            return (perception.embed(at + _NUDGE * unit_length(direction)) - was) * length / _NUDGE

        def metric(direction: Tensor, at: Tensor = here, was: Tensor = embedding) -> Tensor:
            return _pull_back(was, at, push_forward(direction))

        direction = unit_length(_conjugate_gradients(metric, unit_length(gradient)))
        distance = bound * 0.1 ** (step / steps)
        length = (distance / push_forward(direction).norm(dim=1)).nan_to_num(0, 0, 0)
        aim, left = (here + per_image(length) * direction)[right].clamp(0, 1), left[right]
        points[left] = _project(perception, images[left], origin[left], aim, bound)
    return points


@torch.no_grad()
def fast_lagrangian(
    perception: Perception,
    images: Tensor,
    labels: Tensor,
    bound: Tensor,
    randomness: Randomness,
    steps: int,
) -> Tensor:
    """For training: a growing penalty stands in for the bound until the last step."""
    origin, points = perception.embed(images), _noisy(images, randomness)
    # Each step's length is scaled by a trial of the last one's: a shorter trial is lost in bf16.
    length = images.new_full([len(images)], 0.02 * math.sqrt(images[0].numel()))
    for step in range(1, steps + 1):
        here = points.clone().requires_grad_()
        with torch.enable_grad():
            logits, embedding = perception.logits_and_embedding(here)
            excess = ((embedding - origin).norm(dim=1) - bound).relu().sum()
            gain = cross_entropy(logits, labels, reduction="sum") - 10 ** (step / steps) * excess
        direction = unit_length(torch.autograd.grad(gain, here)[0])
        moved = (perception.embed(points + per_image(length) * direction) - embedding).norm(dim=1)
        length = (length * bound * 0.1 ** (step / steps) / moved).nan_to_num(0, 0, 0)
        points = (points + per_image(length) * direction).clamp(0, 1)
    return _project(perception, images, origin, points, bound)


def _embedding(maps: list[Tensor]) -> Tensor:
    scaled = (normalize(each, eps=1e-10) / math.sqrt(each[0, 0].numel()) for each in maps)
    return torch.cat([each.flatten(1) for each in scaled], 1)


def _noisy(images: Tensor, randomness: Randomness) -> Tensor:
    return (images + _FIRST_NOISE * randomness.normal_like(images)).clamp(0, 1)


def _pull_back(output: Tensor, images: Tensor, weights: Tensor | None = None) -> Tensor:
    return torch.autograd.grad(output, images, weights, retain_graph=True)[0]


def _project(
    perception: Perception, images: Tensor, origin: Tensor, points: Tensor, bound: float | Tensor
) -> Tensor:
    """The farthest point towards `points` that bisection has seen to be inside the bound."""
    inside = torch.zeros(len(images), device=images.device)
    outside = inside + 2
    for _ in range(PERCEPTUAL_BISECTIONS):
        middle = ((inside + outside) / 2).clamp(max=1)
        tried = perception.embed(images.lerp(points, per_image(middle)))
        fits = (tried - origin).norm(dim=1) <= bound
        inside, outside = middle.where(fits, inside), outside.where(fits, middle)
    return images.lerp(points, per_image(inside))


def _conjugate_gradients(times: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """For each image, an approximate x with `times(x)` equal to the target."""
    solution, residual, direction = torch.zeros_like(target), target, target
    for _ in range(_CONJUGATE_STEPS):
        image, size = times(direction), dot(residual, residual)
        curvature = dot(direction, image)
        length = per_image((size / curvature).where(curvature > 0, 0))
        solution, residual = solution + length * direction, residual - length * image
        turn = (dot(residual, residual) / size).nan_to_num(0, 0, 0)
        direction = residual + per_image(turn) * direction
    return solution
