"""Suites: the attacks with which an evaluation searches a threat for misclassified images.

Each imports its attack only when it runs, so that a mistyped name is refused without torch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from pipeline.config.components import Registry
from pipeline.errors import InputError
from pipeline.threats import Threat
from pipeline.threats.perceptual import PPGD

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.attacks.gradient import Attack, Model


class SuiteCost(NamedTuple):
    """What a suite takes under three threats on a small NCAT model. `bench` estimates by it."""

    passes: int  # for each image
    calls: int  # forward and backward calls for each chunk, however few images are left in them


class Suite(ABC):
    """An attack for `evaluate`. It only proposes images; the verifier decides what they prove."""

    takes_random_models: ClassVar[bool] = False
    batches_per_chunk: ClassVar[int] = 1  # More lets it refill its batches as images are broken.
    cost: ClassVar[SuiteCost | None] = None

    def takes(self, threat: Threat) -> bool:
        """Whether it can attack this threat. A built-in attack stands in where it cannot."""
        return threat.has_geometry()

    @abstractmethod
    def attack(
        self,
        model: Model,
        images: Tensor,
        labels: Tensor,
        threat: Threat,
        seed: int,
        batch_size: int,
    ) -> Tensor:
        """For each image, one that the threat allows and, if possible, the model gets wrong.

        Gradients are off until you enable them. Give the model at most `batch_size` images a call.
        """

    def stages(self) -> Sequence[Attack]:
        """The attack in parts, each run on the last one's survivors. Work is saved between them."""
        return [self.attack]


class Standard(Suite):
    """All of AutoAttack."""

    attacks: ClassVar[tuple[str, ...]] = ("apgd-ce", "apgd-t", "fab-t", "square")
    cost = SuiteCost(14_003, 29_400)

    def takes(self, threat: Threat) -> bool:
        return threat.autoattack_name is not None

    def attack(
        self,
        model: Model,
        images: Tensor,
        labels: Tensor,
        threat: Threat,
        seed: int,
        batch_size: int,
    ) -> Tensor:
        from pipeline.attacks.autoattack import run_autoattack

        return run_autoattack(model, images, labels, threat, seed, batch_size, attacks=self.attacks)

    def stages(self) -> Sequence[Attack]:
        """The library seeds each attack anew, so one at a time gives the same verdicts."""
        from pipeline.attacks.autoattack import run_autoattack

        if type(self).attack is not Standard.attack:
            return [self.attack]
        return [partial(run_autoattack, attacks=[name]) for name in self.attacks]


class APGD(Standard):
    """AutoAttack's first two attacks, which papers on several norms report."""

    attacks = ("apgd-ce", "apgd-t")
    cost = SuiteCost(2914, 6200)


class Fast(Suite):
    """Our own attack, which spends its budget on the images that are nearly broken."""

    batches_per_chunk = 8
    cost = SuiteCost(111, 1050)

    def attack(
        self,
        model: Model,
        images: Tensor,
        labels: Tensor,
        threat: Threat,
        seed: int,
        batch_size: int,
    ) -> Tensor:
        from pipeline.attacks.fast import fast_attack

        return fast_attack(model, images, labels, threat, seed, batch_size)


class PerceptualAttack(Suite):
    """Perceptual projected gradient descent, the one attack that we have for its threat."""

    def takes(self, threat: Threat) -> bool:
        return isinstance(threat, PPGD)

    def attack(
        self,
        model: Model,
        images: Tensor,
        labels: Tensor,
        threat: Threat,
        seed: int,
        batch_size: int,
    ) -> Tensor:
        from pipeline.attacks.perceptual import ppgd_attack

        assert isinstance(threat, PPGD)
        return ppgd_attack(model, images, labels, threat, seed, batch_size)


SUITES = Registry[Suite]("suite", Suite, {"standard": Standard, "apgd": APGD, "fast": Fast})

_STAND_INS: dict[str, type[Suite]] = {"fast": Fast, "ppgd": PerceptualAttack}


def suite_for(threat: Threat, chosen: str) -> tuple[str, Suite]:
    """The chosen suite if it takes the threat, or else a built-in one that does, with its name."""
    for name, kind in [(chosen, SUITES.find(chosen)), *_STAND_INS.items()]:
        if (suite := kind()).takes(threat):
            return name, suite
    raise InputError(
        f"The {chosen} suite cannot attack the threat {threat.norm}, nor can a built-in one. Give "
        "the threat `project` and `steepest`, or name a suite that takes it with --suite."
    )
