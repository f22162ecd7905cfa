"""An ℓ0 attack after sigma-zero (Cinà et al., 2025), for whole pixels, a budget and a target."""

import math
from functools import partial

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, input_gradient, margin, per_image, wrong_classes
from pipeline.threats import Threat

STEPS = 150
_SOFTNESS = 1e-3  # s in the smooth count of pixels, the sum of δ² / (δ² + s)
_FIRST_THRESHOLD = 0.3
_THRESHOLD_RATE = 0.01


def few_pixels_attack(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    seed: int,
    batch_size: int,
    *,
    rank: int,
) -> Tensor:
    """Raise an image's margin while it is right, and thin its change out while it is wrong.

    An image leaves the batch once it is wrong with few enough pixels changed. The images are one
    batch, and `rank` says which of each one's likeliest wrong classes to aim for, from 0.
    """
    attacked, left = images.clone(), torch.arange(len(images), device=images.device)
    ranked = wrong_classes(model(images), labels, rank + 1)
    if ranked.shape[1] <= rank:
        return attacked
    targets = ranked[:, rank]
    change, mean, square = (torch.zeros_like(images) for _ in range(3))
    threshold = images.new_full([len(images), 1, 1, 1], _FIRST_THRESHOLD)
    for step in range(STEPS):
        clean, own = images[left], labels[left]
        points = (clean + change).clamp(0, 1)
        logits, gradient = input_gradient(
            model, points, partial(margin, labels=own, targets=targets[left])
        )
        wrong = logits.argmax(1) != own
        done = wrong & (threat.size(change) <= threat.radius)
        attacked[left[done]] = points[done]
        if done.all():
            break

        thinning = 2 * _SOFTNESS * change / (change.square().sum(1, keepdim=True) + _SOFTNESS) ** 2
        direction = per_image(~wrong) * gradient - thinning / images[0].numel()
        direction /= direction.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
        # Adam's step, at a rate that falls along a cosine.
        mean, square = mean.lerp(direction, 0.1), square.lerp(direction.square(), 0.001)
        rate = 0.1 + 0.45 * (1 + math.cos(math.pi * step / STEPS))
        spread = (square / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8
        change = (points + rate * mean / (1 - 0.9 ** (step + 1)) / spread).clamp(0, 1) - clean
        threshold = (threshold + _THRESHOLD_RATE * rate * per_image(2.0 * wrong - 1)).clamp(0, 1)
        change *= change.abs().amax(1, keepdim=True) >= threshold
        left, change, mean, square, threshold = (
            each[~done] for each in (left, change, mean, square, threshold)
        )
    return attacked
