"""A search for misclassified images that keeps its batches full.

The unit of work is a pair: one image and one wrong class, whose margin over the label is maximised.
Pairs wait in a queue and join the batch as others leave it. A pair leaves when its step rule gives
up, or when its image is broken, by it or by any other pair.
"""

from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, input_gradient, margin, wrong_classes

TARGETS = 9  # the wrong classes tried for each image, as in AutoAttack


class Restarts(NamedTuple):
    """The pairs in the batch, one row each."""

    image: Tensor
    rank: Tensor  # of the target among the image's wrong classes
    clean: Tensor
    point: Tensor
    steps: Tensor
    strikes: Tensor  # steps in a row that looked hopeless


class Move(NamedTuple):
    point: Tensor
    hopeful: Tensor
    promise: Tensor  # a margin that the pair has reached, or looks able to


class StepRule(Protocol):
    def goes_on(self, steps: Tensor, strikes: Tensor) -> Tensor:
        """Whether a pair that has taken so many steps takes another."""

    def start(self, clean: Tensor, admitted: int) -> Tensor:
        """Starting points for the pairs that follow the first `admitted` of a queue."""

    def is_inside(self, steps: Tensor) -> Tensor:
        """Whether a point is inside the threat's ball after so many steps."""

    def move(self, restarts: Restarts, margins: Tensor, gradient: Tensor) -> Move: ...


class Search:
    def __init__(self, model: Model, images: Tensor, labels: Tensor, batch_size: int) -> None:
        self._model, self._images, self._labels = model, images, labels
        self._batch_size = batch_size
        with torch.no_grad():
            logits = torch.cat([model(batch) for batch in images.split(batch_size)])
        self._targets = wrong_classes(logits, labels, TARGETS)
        self._clean_margins = logits.gather(1, self._targets) - logits.gather(1, labels[:, None])
        self._promise = self._clean_margins.clone()
        self.broken = logits.argmax(1) != labels
        self.adversarials = images.clone()
        # By image and rank: whether the last restart ran out of steps while it still had hope.
        self.undecided = torch.zeros_like(self._targets, dtype=torch.bool)

    def all_pairs(self) -> Tensor:
        """Rows of (image, rank), with every image's likeliest target first."""
        return torch.ones_like(self._targets.T).nonzero().flip(1)

    def shortfall(self) -> Tensor:
        """By image and rank, the proportion of the way to the boundary that is left to go."""
        return (self._promise / self._clean_margins).nan_to_num(0).clamp(0, 1)

    def run(self, pairs: Tensor, rule: StepRule) -> None:
        restarts, admitted = self._begin(pairs[:0], rule, 0), 0
        while True:
            pairs = pairs[~self.broken[pairs[:, 0]]]
            free = self._batch_size - len(restarts.image)
            if free and len(pairs):
                new, pairs = self._begin(pairs[:free], rule, admitted), pairs[free:]
                restarts = Restarts(*map(torch.cat, zip(restarts, new, strict=True)))
                admitted += len(new.image)
            if not len(restarts.image):
                return
            restarts = self._step(restarts, rule)

    def _begin(self, pairs: Tensor, rule: StepRule, admitted: int) -> Restarts:
        image, rank = pairs.T
        clean = self._images[image]
        start = rule.start(clean, admitted) if len(clean) else clean
        zeros = torch.zeros_like(image)
        return Restarts(image, rank, clean, start, zeros, zeros)

    def _step(self, restarts: Restarts, rule: StepRule) -> Restarts:
        pair, labels = (restarts.image, restarts.rank), self._labels[restarts.image]
        objective = partial(margin, labels=labels, targets=self._targets[pair])
        logits, gradient = input_gradient(self._model, restarts.point, objective)
        move = rule.move(restarts, objective(logits), gradient)
        inside = rule.is_inside(restarts.steps)
        self._promise[pair] = self._promise[pair].maximum(move.promise.where(inside, -torch.inf))

        found = (inside & (logits.argmax(1) != labels)).nonzero()[:, 0]
        # One row for each image: writing several at once could mix their pixels.
        rows = dict(zip(restarts.image[found].tolist(), found.tolist(), strict=True))
        self.adversarials[list(rows)] = restarts.point[list(rows.values())]
        self.broken[list(rows)] = True

        self.undecided[pair] = move.hopeful
        strikes = (restarts.strikes + 1) * ~move.hopeful
        kept = (rule.goes_on(restarts.steps, strikes) & ~self.broken[restarts.image]).nonzero()[
            :, 0
        ]
        moved = restarts._replace(point=move.point, steps=restarts.steps + 1, strikes=strikes)
        return Restarts(*(column[kept] for column in moved))
