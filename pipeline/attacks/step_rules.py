"""The ways in which `fast` raises a margin. None depends on the scale of the logits.

A step keeps the shapes of its tensors and never waits for the host, so a GPU can replay it.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, input_gradient, margin, per_image, wrong_classes
from pipeline.threats import Threat
from pipeline.threats.l2 import unit_length


class Restarts(NamedTuple):
    """A batch of restarts that take their steps together, one row each."""

    clean: Tensor
    labels: Tensor
    targets: Tensor
    settings: Tensor  # the fields of each row's `Style`
    length: Tensor  # the ℓ2 length of a move to the edge of the ball
    height: Tensor  # the largest change that such a move makes to a pixel
    reach: Tensor  # how far one pixel can move alone
    noise: Tensor  # normal, with a spare row for each step
    step: Tensor
    point: Tensor
    velocity: Tensor
    best: Tensor  # the allowed point with the highest margin so far
    best_margin: Tensor

    @property
    def style(self) -> Any:
        """A `Style` whose fields are tensors, with a value for each row."""
        columns = zip(self.settings.T, Style(), strict=True)
        return Style._make(column > 0 if type(kind) is bool else column for column, kind in columns)

    def draw(self) -> Tensor:
        """Noise that each row has not had before."""
        rows = torch.arange(len(self.clean), device=self.step.device)
        return self.noise.index_select(0, rows + self.step)

    def having_seen(self, points: Tensor, margins: Tensor) -> "Restarts":
        is_better = margins >= self.best_margin
        return self._replace(
            best=points.where(per_image(is_better), self.best),
            best_margin=margins.where(is_better, self.best_margin),
            step=self.step + 1,
        )


class Style(NamedTuple):
    """The settings of one restart of projected ascent, as they are at its first step."""

    stride: float = 1  # in units of `Restarts.length`
    scale: float = 1  # of the radius
    noise: float = 0  # around the point where the gradient is taken, in units of `Restarts.height`
    momentum: float = 0
    confined: bool = False  # whether the noise is cut off at `Restarts.reach`
    resumes: bool = False  # whether it starts from the image's best point so far
    targeted: bool = True  # or else it follows whichever wrong class leads


@dataclass(frozen=True)
class StepRule(ABC):
    steps: int
    styles: tuple[Style, ...] = (Style(),)  # which the restarts of a pair take in turn
    # Whether it only improves on each image's best point. It then runs in float32, as its gains
    # may be smaller than bf16's rounding.
    refines: bool = False

    backward_passes: ClassVar[int] = 1

    def start(self, threat: Threat, restarts: Restarts) -> Tensor:
        """The first points, given `restarts.best`, each image's best point so far."""
        return restarts.best

    @abstractmethod
    def step(self, model: Model, threat: Threat, restarts: Restarts) -> Restarts: ...


class FrankWolfe(StepRule):
    """Needs no step size, and comes near the optimum of a smooth model in a few steps."""

    def start(self, threat: Threat, restarts: Restarts) -> Tensor:
        return restarts.clean

    def step(self, model: Model, threat: Threat, restarts: Restarts) -> Restarts:
        logits, gradient = _gradient(model, restarts, restarts.point)
        # A blend of two allowed images need not be allowed, unless the ball is convex.
        weight = 2 / (restarts.step + 2) if threat.convex else 1.0
        point = restarts.point.lerp(threat.steepest(restarts.clean, gradient), weight).clamp_(0, 1)
        seen = restarts.having_seen(restarts.point, margin(logits, restarts.labels))
        return seen._replace(point=point)


class Annealed(StepRule):
    """Projected ascent whose stride, ball and noise all shrink as it goes.

    Long strides in a larger ball let it choose its pixels afresh, which gets it past local optima.
    Noise, averaged by the momentum, shows slopes that lie behind a threshold or a flat stretch.
    """

    def start(self, threat: Threat, restarts: Restarts) -> Tensor:
        fresh = threat.project(
            restarts.clean, restarts.clean + restarts.noise[-len(restarts.clean) :]
        )
        return restarts.best.where(per_image(restarts.style.resumes), fresh)

    def step(self, model: Model, threat: Threat, restarts: Restarts) -> Restarts:
        clean, point, progress = restarts.clean, restarts.point, restarts.step / self.steps
        stride, scale, noise, momentum, confined, *_ = restarts.style
        excess = (scale - 1) * (1 - progress / 0.5).clamp(min=0)
        noise = noise * (1 - progress / 0.8).clamp(min=0)

        probed = point
        if any(style.noise for style in self.styles):
            probed = point.addcmul(per_image(noise * restarts.height), restarts.draw()).clamp_(0, 1)
        if any(style.confined for style in self.styles):
            reach = per_image(restarts.reach.where(confined, 1))
            probed = probed.clamp(clean - reach, clean + reach)
        logits, gradient = _gradient(model, restarts, probed)
        # The point was projected one step ago, when the ball may still have been larger.
        is_allowed = (noise == 0) & ((scale == 1) | (restarts.step > math.ceil(self.steps / 2)))
        margins = margin(logits, restarts.labels).where(is_allowed, -torch.inf)

        velocity = unit_length(gradient).addcmul_(per_image(momentum), restarts.velocity)
        stride = stride * (0.01 + 0.99 * (1 + torch.cos(math.pi * progress)) / 2)
        factor = stride * restarts.length / velocity.flatten(1).norm(dim=1).clamp(min=1e-6)
        moved = threat.project(
            clean, point.addcmul(per_image(factor), velocity), 1 + excess[:, None]
        )
        return restarts.having_seen(point, margins)._replace(point=moved, velocity=velocity)


class RandomSearch(StepRule):
    """Needs no gradient: it pushes a random square of pixels up or down, and keeps what helps.

    This is the idea of Square (Andriushchenko et al., 2020), for any threat that can project.
    """

    backward_passes = 0

    def step(self, model: Model, threat: Threat, restarts: Restarts) -> Restarts:
        noise = restarts.draw()
        *_, height, width = noise.shape
        uniform = torch.special.ndtr(noise.flatten(1))
        top, left, size = (uniform[:, -1 - at % uniform.shape[1], None] for at in range(3))
        side = (min(height, width) / 2) ** size
        rows, columns = (
            (torch.arange(count, device=noise.device) + 0.5 - centre * count).abs() <= side / 2
            for count, centre in ((height, top), (width, left))
        )
        square = rows[:, None, :, None] & columns[:, None, None, :]
        # The first step changes nothing, and so measures the starting point.
        push = 2 * restarts.height * (restarts.step > 0)
        change = square * (noise[:, :, :1, :1].sign() * per_image(push))
        point = threat.project(restarts.clean, restarts.best + change)
        return restarts.having_seen(point, margin(model(point), restarts.labels))


def _gradient(model: Model, restarts: Restarts, points: Tensor) -> tuple[Tensor, Tensor]:
    def objective(logits: Tensor) -> Tensor:
        leading = wrong_classes(logits, restarts.labels, 1)[:, 0]
        targets = restarts.targets.where(restarts.style.targeted, leading)
        return margin(logits, restarts.labels, targets)

    return input_gradient(model, points, objective)
