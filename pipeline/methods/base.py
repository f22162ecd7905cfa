"""What a method is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline.config.recipe import MethodSettings
from pipeline.config.values import known
from pipeline.methods.network import Network
from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor
    randomness: Randomness


@dataclass(frozen=True)
class Adversary:
    """The method's settings, as the schedule has them for one slot of one step."""

    settings: MethodSettings
    threat: Threat  # the one whose turn it is
    threats: Sequence[Threat]  # all that the run trains against
    share: Tensor  # of the full radii
    weight: Tensor

    @property
    def steps(self) -> int:
        return self.settings.steps_for(self.threat.norm)

    def noise(self, batch: Batch) -> Tensor:
        """±α on every pixel."""
        signs = batch.randomness.fork("noise").signs_like(batch.images)
        return self.share * known(self.settings.noise) * signs

    def start(self, batch: Batch) -> Tensor:
        if not self.settings.random_start:
            return batch.images
        return self.threat.random_start(batch.images, batch.randomness.fork("start"))


@dataclass(frozen=True)
class Outcome:
    loss: Tensor
    terms: dict[str, Tensor]  # scalars to log; a method always returns the same names
    attacked: Tensor


Method = Callable[[Network, Batch, Adversary], Outcome]


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).float().mean()


def train_on(network: Network, batch: Batch, attacked: Tensor) -> Outcome:
    """Adversarial training's usual loss: cross-entropy on the attacked images alone."""
    logits = network(attacked)
    error = cross_entropy(logits, batch.labels)
    terms = {"cross_entropy": error, "attacked_accuracy": accuracy(logits, batch.labels)}
    return Outcome(error, terms, attacked)


def each_threat(batch: Batch, adversary: Adversary) -> list[tuple[Batch, Adversary]]:
    """A turn for every threat, each with random numbers of its own. The chosen one comes last."""
    threats = sorted(adversary.threats, key=lambda threat: threat.norm == adversary.threat.norm)
    return [
        (
            Batch(batch.images, batch.labels, batch.randomness.fork(threat.norm)),
            replace(adversary, threat=threat),
        )
        for threat in threats
    ]


def mean_of(outcomes: Sequence[Outcome]) -> Outcome:
    """Of one outcome for each threat, with the last one's images."""
    last = outcomes[-1]
    loss = torch.stack([outcome.loss for outcome in outcomes]).mean()
    terms = {
        name: torch.stack([each.terms[name] for each in outcomes]).mean() for name in last.terms
    }
    return Outcome(loss, terms, last.attacked)
