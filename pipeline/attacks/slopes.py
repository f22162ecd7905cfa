"""How well a model's gradient predicts its outputs.

The gradient predicts how a step in a random direction changes the margin between an image's two
best classes, and two passes measure that change. The error is the distance between the predicted
and the measured changes, over the larger of the two. So 0 is exact, and about 1 is of no use.
"""

from functools import partial

import torch
from torch import Tensor

from pipeline.attacks.ascent import ascend
from pipeline.attacks.gradient import Model, dot, input_gradient, margin
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat

_DIRECTIONS = 4
_ATTACK_STEPS = 10


class Slopes:
    """The gradients at some images, to be compared with the outputs around those images."""

    def __init__(self, model: Model, images: Tensor, batch_size: int) -> None:
        self._model, self._images, self._batch_size = model, images, batch_size
        parts = [input_gradient(self._model, batch, _gap) for batch in images.split(batch_size)]
        logits, self._gradient = map(torch.cat, zip(*parts, strict=True))
        self._best, self._second = logits.topk(2).indices.T

    def errors(self, step: float) -> Tensor:
        """Each image's error, over moves of `step` on every pixel."""
        rows = []
        for direction in range(_DIRECTIONS):
            move = step * Randomness(0).fork(direction).signs_like(self._images)
            ahead, behind = (self._images + move).clamp(0, 1), (self._images - move).clamp(0, 1)
            change = margin(self._logits(ahead) - self._logits(behind), self._best, self._second)
            rows.append(torch.stack([dot(self._gradient, ahead - behind), change]))
        predicted, measured = torch.stack(rows, dim=2).double()
        larger = predicted.norm(dim=1).maximum(measured.norm(dim=1))
        return ((predicted - measured).norm(dim=1) / larger).nan_to_num(0)

    def changed_classes(self, threat: Threat, sign: int) -> Tensor:
        """Which images change their class after one full step up the gradient, or down it."""
        stepped = threat.steepest(self._images, sign * self._gradient)
        return self._logits(stepped).argmax(1) != self._best

    def survivors(self, threat: Threat) -> int:
        """How many of the images keep their class under a short gradient attack."""
        batches = zip(
            *(each.split(self._batch_size) for each in (self._images, self._best)), strict=True
        )
        attacked = [
            ascend(self._model, batch, batch, threat, partial(margin, labels=best), _ATTACK_STEPS)
            for batch, best in batches
        ]
        return int((self._logits(torch.cat(attacked)).argmax(1) == self._best).sum())

    def _logits(self, images: Tensor) -> Tensor:
        return torch.cat([self._model(batch) for batch in images.split(self._batch_size)])


def _gap(logits: Tensor) -> Tensor:
    return logits.topk(2).values.diff()
