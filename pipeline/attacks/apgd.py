"""APGD (Croce and Hein, 2020, and 2021 for ℓ1), in a form fit for training.

The library's version indexes by value, which makes a GPU wait at every step, and reseeds the global
generators. Here each image's state is chosen with `where`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, Objective, input_gradient, per_image
from pipeline.threats import Threat

_THRESHOLD_BISECTIONS = 12


class Iterate(NamedTuple):
    """A point for each image, and what the model says there."""

    points: Tensor
    loss: Tensor
    wrong: Tensor
    gradient: Tensor

    def unless(self, replaced: Tensor, other: "Iterate") -> "Iterate":
        return Iterate(
            *(
                torch.where(replaced if ours.dim() == 1 else per_image(replaced), theirs, ours)
                for ours, theirs in zip(self, other, strict=True)
            )
        )


def apgd_attack(
    model: Model,
    images: Tensor,
    threat: Threat,
    objective: Objective,
    labels: Tensor,
    steps: int,
    start: Tensor | None = None,
) -> Iterate:
    """For each image, the point where the objective is highest, among misclassified ones if any.

    It starts from the clean images unless `start` is given, and takes 2 × steps + 1 passes.
    """

    def visit(points: Tensor, is_last: bool = False) -> Iterate:
        if is_last:
            with torch.no_grad():
                logits, gradient = model(points), points
        else:
            logits, gradient = input_gradient(model, points, objective)
        return Iterate(points, objective(logits), logits.argmax(1) != labels, gradient)

    here = best = visit(images if start is None else start)
    stepper = (_Sparse if threat.sparse else _Dense)(threat, images, here, steps)
    for step in range(1, steps + 1):
        here = visit(stepper.move(here), is_last=step == steps)
        better = torch.where(here.wrong == best.wrong, here.loss > best.loss, here.wrong)
        best = best.unless(better, here)
        if (restart := stepper.review(step, here, best)) is not None:
            here = here.unless(restart, best)
    return best


class _Dense:
    """Steps with momentum. At ever closer reviews, an image that is not rising halves its step."""

    def __init__(self, threat: Threat, images: Tensor, first: Iterate, steps: int) -> None:
        self._threat, self._images, self._steps = threat, images, steps
        self._length = torch.full_like(first.loss, 2)
        self._previous: Tensor | None = None
        self._interval = self._next_review = max(int(0.22 * steps), 1)
        self._last_loss, self._reviewed_loss = first.loss, first.loss
        self._rises, self._halved = torch.zeros_like(first.loss), torch.ones_like(first.wrong)

    def move(self, here: Iterate) -> Tensor:
        threat, points, previous = self._threat, here.points, self._previous
        aim = threat.stride(points, here.gradient, per_image(self._length))
        aim, self._previous = threat.project(self._images, aim), points
        if previous is None:
            return aim
        return threat.project(self._images, 0.75 * aim + 0.25 * (2 * points - previous))

    def review(self, step: int, here: Iterate, best: Iterate) -> Tensor | None:
        """Which images go back to their best point."""
        self._rises, self._last_loss = self._rises + (here.loss > self._last_loss), here.loss
        if step < self._next_review:
            return None
        stuck = ~self._halved & (best.loss <= self._reviewed_loss)
        self._halved = stuck | (self._rises <= 0.75 * self._interval)
        self._length = torch.where(self._halved, self._length / 2, self._length)
        self._rises, self._reviewed_loss = torch.zeros_like(self._rises), best.loss
        shortest, cut = max(int(0.06 * self._steps), 1), max(int(0.03 * self._steps), 1)
        self._interval = max(self._interval - cut, shortest)
        self._next_review += self._interval
        return self._halved


class _Sparse:
    """Equal steps on the pixels of largest gradient: fewer than the best point has changed."""

    def __init__(self, threat: Threat, images: Tensor, first: Iterate, steps: int) -> None:
        self._threat, self._images = threat, images
        self._length, self._interval = torch.ones_like(first.loss), max(int(0.04 * steps), 1)
        self._changed = torch.full_like(first.loss, images[0].numel())
        # A short attack has no time to thin out a dense first step.
        self._pixels = self._changed * (0.2 if steps >= 50 else 0.05)

    def move(self, here: Iterate) -> Tensor:
        direction = _signs_of_largest(here.gradient, self._pixels)
        stride = self._length * self._threat.budget / direction.abs().sum((1, 2, 3)).clamp(min=1)
        return self._threat.project(self._images, here.points + per_image(stride) * direction)

    def review(self, step: int, here: Iterate, best: Iterate) -> Tensor | None:
        if step % self._interval:
            return None
        changed = (best.points - self._images).sign().abs().sum((1, 2, 3))
        thinning = changed < 0.95 * self._changed
        self._changed, self._pixels = changed, (changed / 1.5).clamp(min=1)
        self._length = torch.where(thinning, 1, (self._length / 1.5).clamp(min=0.1))
        return thinning


def _signs_of_largest(gradient: Tensor, counts: Tensor) -> Tensor:
    """The signs of about `counts` of each image's largest values, and zero elsewhere."""
    magnitude = gradient.flatten(1).abs()
    high = magnitude.amax(1, keepdim=True)
    low = torch.zeros_like(high)
    for _ in range(_THRESHOLD_BISECTIONS):
        middle = (low + high) / 2
        enough = (magnitude - middle).relu_().sign_().sum(1, keepdim=True) >= counts[:, None]
        low, high = torch.where(enough, middle, low), torch.where(enough, high, middle)
    return gradient.sign() * (magnitude - low).relu_().sign_().view_as(gradient)
