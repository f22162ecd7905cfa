"""What a method is given for one micro-batch: the images, and the adversary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline.runtime.randomness import Randomness
from pipeline.threats import Threat


@dataclass(frozen=True)
class Batch:
    """One micro-batch of augmented images in [0, 1]."""

    images: Tensor
    labels: Tensor  # a class for each image, or under CutMix a row of probabilities
    randomness: Randomness  # Draw from this, and a run resumes bit for bit on any ranks.
    label_smoothing: float = 0

    @property
    def classes(self) -> Tensor:
        """One class for each image: the likeliest, where the labels are soft."""
        return self.labels if self.labels.dim() == 1 else self.labels.argmax(1)

    def cross_entropy(self, logits: Tensor, reduction: str = "mean") -> Tensor:
        """The loss to train on, with the recipe's label smoothing."""
        smoothing = self.label_smoothing
        return cross_entropy(logits, self.labels, reduction=reduction, label_smoothing=smoothing)

    def attack_loss(self, logits: Tensor) -> Tensor:
        """Each image's cross-entropy, for an attack to climb.

        It is not smoothed: an attack on a confident image would then climb towards the label.
        """
        return cross_entropy(logits, self.labels, reduction="none")

    def accuracy(self, logits: Tensor) -> Tensor:
        return (logits.argmax(1) == self.classes).float().mean()


@dataclass(frozen=True)
class Adversary:
    """The threats, as the curriculum has them for one micro-batch of one step."""

    threat: Threat  # the one whose turn it is
    threats: Sequence[Threat]  # all that the run trains against
    radius_fraction: Tensor  # how much of the full radii the curriculum allows so far
    schedule: Mapping[str, Tensor]  # what `Method.schedule` returned for this step

    def random_start(self, batch: Batch) -> Tensor:
        """A random point for each image, within this turn's threat."""
        return self.threat.random_start(batch.images, batch.randomness.fork("start"))

    def each_threat(self, batch: Batch) -> list[tuple[Batch, "Adversary"]]:
        """A turn for every threat, each with random numbers of its own. This turn's comes last."""
        threats = sorted(self.threats, key=lambda threat: threat.norm == self.threat.norm)
        return [
            (
                replace(batch, randomness=batch.randomness.fork(threat.norm)),
                replace(self, threat=threat),
            )
            for threat in threats
        ]
