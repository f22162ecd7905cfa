"""Two rules for the steps that raise a margin. Neither depends on the scale of the logits."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.attacks.gradient import dot, per_image
from pipeline.attacks.search import Move, Restarts
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat


@dataclass(frozen=True)
class FrankWolfe:
    """A cheap rule that nears the optimum on a smooth model, and drops most pairs at once."""

    threat: Threat
    steps: int
    slack: float = 1.5

    def goes_on(self, steps: Tensor, strikes: Tensor) -> Tensor:
        return (steps < self.steps) & (strikes == 0)

    def start(self, clean: Tensor, admitted: int) -> Tensor:
        return clean

    def is_inside(self, steps: Tensor) -> Tensor:
        return torch.ones_like(steps, dtype=torch.bool)

    def move(self, restarts: Restarts, margins: Tensor, gradient: Tensor) -> Move:
        towards = self.threat.steepest(restarts.clean, gradient) - restarts.point
        # The duality gap: all that the margin could still gain if the model were linear.
        gap = dot(gradient, towards)
        hopeful = margins + self.slack * gap >= 0
        point = restarts.point + per_image(2 / (restarts.steps + 2)) * towards
        promise = margins.where(hopeful, margins + gap)
        return Move(point.clamp(0, 1), hopeful, promise)


@dataclass(frozen=True)
class Annealed:
    """Projected ascent from a random start, in a ball that shrinks to the threat's.

    Long steps in the larger ball let it choose its pixels afresh, which gets it past the many
    local optima that an ℓ1 ball has. A pair is dropped when, for several steps, the model's
    linear part says that it will fall short in the threat's own ball.
    """

    threat: Threat
    randomness: Randomness
    first_scale: float  # of the radius
    first_stride: float  # in steepest steps
    shrinking_steps: int
    steps: int = 36
    slack: float = 0.75

    def goes_on(self, steps: Tensor, strikes: Tensor) -> Tensor:
        return (steps < self.steps) & (strikes < 4)

    def start(self, clean: Tensor, admitted: int) -> Tensor:
        return self.threat.random_start(clean, self.randomness.fork(admitted))

    def is_inside(self, steps: Tensor) -> Tensor:
        return (steps > self.shrinking_steps) | (self.first_scale == 1)

    def move(self, restarts: Restarts, margins: Tensor, gradient: Tensor) -> Move:
        cooling = (1 + torch.cos(math.pi * restarts.steps / self.steps)) / 2
        stride = self.first_stride * (0.03 + 0.97 * cooling)
        scale = 1 + (self.first_scale - 1) * (1 - restarts.steps / self.shrinking_steps).clamp(
            min=0
        )
        # Along the gradient, as far as takes it `stride` of the way along the steepest step.
        steepest = self.threat.steepest(restarts.clean, gradient) - restarts.clean
        length = (stride * dot(steepest, steepest) / dot(gradient, steepest)).nan_to_num(0, 0, 0)
        point = restarts.point + per_image(length) * gradient
        point = self.threat.project(restarts.clean, point, scale[:, None])
        gap = dot(gradient, restarts.clean + steepest - restarts.point)
        return Move(point, margins + self.slack * gap >= 0, margins)
