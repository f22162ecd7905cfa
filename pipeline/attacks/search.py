"""What `fast` knows about a pool of images, and how a batch of restarts adds to that.

A pair is one image and one of its wrong classes, given as a row of (image, rank of the class).
A restart tries to raise that class's margin over the label.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pipeline.attacks.batches import Stepper, in_batches, in_bf16_if_faithful
from pipeline.attacks.gradient import Model, dot, input_gradient, margin, wrong_classes
from pipeline.attacks.step_rules import Restarts, StepRule
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat

TARGETS = 9  # the wrong classes tried for each image, as in AutoAttack
CANDIDATES = 20  # the likeliest wrong classes, from which the targets are chosen


class Search:
    """Keeps each image's best point. Every margin that it records was measured in float32."""

    def __init__(
        self, model: Model, images: Tensor, labels: Tensor, threat: Threat, batch_size: int
    ) -> None:
        self._model, self._images, self._labels = model, images, labels
        self.batch_size = batch_size
        # A large pool can afford wider rounds, and in them a low rate of finds is not chance.
        self.is_large = len(images) >= 2 * batch_size
        everything = torch.arange(len(images), device=images.device)
        sample = next(in_batches(everything[:4], batch_size))
        search_model = in_bf16_if_faithful(model, images[sample], labels[sample])
        # Given a radius fraction, a threat's geometry does not wait for the host.
        self._threat = replace(threat, radius_fraction=images.new_ones(()))
        self._stepper = Stepper(model, search_model, self._threat, images.device)

        parts = [
            _choose_targets(model, search_model, images[rows], labels[rows], threat)
            for rows in in_batches(everything, batch_size)
        ]
        *ranked, self.broken = (torch.cat(each)[: len(images)] for each in zip(*parts, strict=True))
        self.targets, self._clean, self._gain = (each[:, :TARGETS] for each in ranked)
        self.has_other_classes = ranked[0].shape[1] > TARGETS
        self.points, self._margin = images.clone(), self._clean.amax(1)
        self._reached = self._clean.clone()  # each pair's highest margin
        self._was_tried = torch.zeros_like(self.targets, dtype=torch.bool)

    def survivors(self) -> int:
        return int((~self.broken).sum())

    def flatness(self) -> float:
        """The proportion of the survivors whose gradients promise no gain."""
        return float((self._gain[~self.broken] <= 0).all(1).float().mean())

    def nearest(self) -> Tensor:
        """For each pair, whether it is the one of its image that has come nearest."""
        return one_hot(self._reached.argmax(1), self.targets.shape[1]).bool()

    def shortfall(self) -> Tensor:
        """For each pair, the proportion of the way to the boundary that is left to go.

        A pair that has not been tried is expected to gain what its gradient promises, in the
        proportion in which the image's first target did.
        """
        kept = ((self._reached - self._clean) / self._gain)[:, :1].nan_to_num(1, 1, 1)
        expected = self._clean + self._gain * kept.where(self._was_tried[:, :1], 1)
        margins = self._reached.where(self._was_tried, self._reached.maximum(expected))
        return (margins / self._clean).nan_to_num(0).clamp(0, 1)

    def run(self, rule: StepRule, pairs: Tensor, turns: Tensor, randomness: Randomness) -> None:
        """One batch of restarts. `turns` counts each pair's earlier ones, to vary the style."""
        image, rank = pairs.T
        best = self._stepper.run(rule, self._begin(rule, image, rank, turns, randomness)).best
        logits, labels = self._model(best), self._labels[image]
        margins = margin(logits, labels).nan_to_num(torch.inf)
        reached = logits.gather(1, self.targets[image]) - logits.gather(1, labels[:, None])
        self._reached.scatter_reduce_(0, image[:, None].expand_as(reached), reached, "amax")
        self._was_tried[image, rank] = True

        # One row for each image, its best: writing several at once could mix their pixels.
        is_wrong = (logits.argmax(1) != labels) | ~logits.isfinite().all(1)
        order = margins.argsort(stable=True)
        order = order[(is_wrong | (margins >= self._margin[image]))[order]]
        winners = dict(zip(image[order].tolist(), order.tolist(), strict=True))
        changed, rows = list(winners), list(winners.values())
        self.points[changed], self._margin[changed] = best[rows], margins[rows]
        self.broken[changed] = is_wrong[rows]

    def _begin(
        self, rule: StepRule, image: Tensor, rank: Tensor, turns: Tensor, randomness: Randomness
    ) -> Restarts:
        clean = self._images[image]
        noise = randomness.normal_like(clean.new_empty(len(clean) + rule.steps, *clean.shape[1:]))
        move = (self._threat.steepest(clean, noise[: len(clean)]) - clean).flatten(1)
        one_pixel = torch.zeros_like(clean[0])
        one_pixel[0, 0, 0] = 1
        point = self.points[image]
        restarts = Restarts(
            clean=clean,
            labels=self._labels[image],
            targets=self.targets[image, rank],
            settings=clean.new_tensor(rule.styles)[turns % len(rule.styles)],
            length=move.norm(dim=1),
            height=move.abs().amax(1),
            reach=self._threat.radius / self._threat.distance(clean, clean + one_pixel),
            noise=noise,
            step=image.new_zeros(()),
            point=point,
            velocity=torch.zeros_like(clean),
            best=point,
            best_margin=clean.new_full([len(clean)], -torch.finfo().max),
        )
        return restarts._replace(point=rule.start(self._threat, restarts))


def _choose_targets(
    model: Model, search_model: Model, images: Tensor, labels: Tensor, threat: Threat
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The likeliest wrong classes, in the order in which a linear model would reach them.

    This is the idea of MALT. Returns the classes, their margins, what each margin would gain, and
    which images are wrong already.
    """
    logits = model(images)
    candidates = wrong_classes(logits, labels, CANDIDATES)
    margins = logits.gather(1, candidates) - logits.gather(1, labels[:, None])
    points, gains = images.detach().requires_grad_(), []
    with torch.enable_grad():
        outputs = search_model(points)
    for targets in candidates.T:
        objective = partial(margin, labels=labels, targets=targets)
        try:
            with torch.enable_grad():
                (gradient,) = torch.autograd.grad(
                    objective(outputs).sum(), points, retain_graph=True
                )
        except RuntimeError:  # A compiled model may allow only one backward pass for each forward.
            _, gradient = input_gradient(search_model, images, objective)
        gradient = gradient.contiguous()
        gains.append(dot(gradient, threat.steepest(images, gradient) - images))
    gain = torch.stack(gains, dim=1)
    order = (-margins / gain).nan_to_num(0).argsort(stable=True)
    targets, margins, gain = (each.gather(1, order) for each in (candidates, margins, gain))
    return targets, margins, gain, logits.argmax(1) != labels
