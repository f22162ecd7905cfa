"""What a method is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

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
    """The threat and the method's settings, as the schedule has them for one slot of one step."""

    threat: Threat
    weight: float
    noise: float
    group_size: int


@dataclass(frozen=True)
class Outcome:
    loss: Tensor
    terms: dict[str, Tensor]  # scalars to log; a method always returns the same names
    attacked: Tensor


Method = Callable[[Network, Batch, Adversary], Outcome]


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).float().mean()
