"""A search for misclassified images that keeps its batches full.

The unit of work is a pair: one image and one wrong class, whose margin over the label is climbed.
Pairs wait in a queue and join the batch as others leave it. A pair leaves when its climber gives
up, or when its image is broken, by it or by any other pair.
"""

from dataclasses import dataclass, fields
from functools import partial
from typing import Protocol, Self

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, input_gradient, margin, wrong_classes

TARGETS = 9  # the wrong classes tried for each image, as in AutoAttack


@dataclass
class Climbs:
    """The pairs in the batch, one row each."""

    image: Tensor  # index of the image
    rank: Tensor  # index of the target among the image's wrong classes
    clean: Tensor
    point: Tensor
    memory: Tensor  # the climber's own, shaped like `point`
    steps: Tensor

    def rows(self, kept: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[kept] for field in fields(self)))

    def joined(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(torch.cat([getattr(self, n), getattr(other, n)]) for n in names))


class Climber(Protocol):
    def start(self, clean: Tensor, first: int) -> Tensor:
        """Starting points. `first` numbers the first of these pairs in its queue."""

    def advance(self, climbs: Climbs, margins: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Move the points. Returns whether each goes on, and the margin it might yet reach."""


class Search:
    """What is known so far about images that the model gets right when they are clean."""

    def __init__(self, model: Model, images: Tensor, labels: Tensor, batch_size: int) -> None:
        self._model, self._images, self._labels = model, images, labels
        self._batch_size = batch_size
        with torch.no_grad():
            logits = torch.cat([model(batch) for batch in images.split(batch_size)])
        self._targets = wrong_classes(logits, labels, TARGETS)
        self.clean_margins = logits.gather(1, self._targets) - logits.gather(1, labels[:, None])
        self.best_margins = self.clean_margins.clone()
        self.broken = logits.argmax(1) != labels
        self.adversarials = images.clone()

    def all_pairs(self) -> Tensor:
        """Rows of (image, rank), with every image's likeliest target first."""
        return torch.ones_like(self._targets.T).nonzero().flip(1)

    def climb(self, pairs: Tensor, climber: Climber) -> None:
        climbs, admitted = None, 0
        while True:
            pairs = pairs[~self.broken[pairs[:, 0]]]
            free = self._batch_size - (0 if climbs is None else len(climbs.image))
            if free and len(pairs):
                (image, rank), pairs = pairs[:free].T, pairs[free:]
                clean = self._images[image]
                start = climber.start(clean, admitted)
                new = Climbs(
                    image, rank, clean, start, torch.zeros_like(clean), torch.zeros_like(image)
                )
                climbs, admitted = (
                    new if climbs is None else climbs.joined(new),
                    admitted + len(image),
                )
            if climbs is None or not len(climbs.image):
                return
            labels, targets = self._labels[climbs.image], self._targets[climbs.image, climbs.rank]
            objective = partial(margin, labels=labels, targets=targets)
            logits, gradient = input_gradient(self._model, climbs.point, objective)
            margins = objective(logits)
            self._record(climbs, margins, logits.argmax(1) != labels)
            goes_on, _ = climber.advance(climbs, margins, gradient)
            climbs.steps = climbs.steps + 1
            climbs = climbs.rows(goes_on & ~self.broken[climbs.image])

    def _record(self, climbs: Climbs, margins: Tensor, wrong: Tensor) -> None:
        pair = climbs.image, climbs.rank
        self.best_margins[pair] = self.best_margins[pair].maximum(margins)
        for row in wrong.nonzero()[:, 0].tolist():
            self.adversarials[climbs.image[row]] = climbs.point[row]
        self.broken[climbs.image[wrong]] = True
