"""Suites: the attacks with which an evaluation searches a threat for misclassified images.

Each imports its attack only when it runs, so that a mistyped name is refused without torch.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from pipeline.config.components import Registry
from pipeline.errors import InputError
from pipeline.threats import Threat
from pipeline.threats.l0 import L0
from pipeline.threats.perceptual import PPGD

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline.attacks.gradient import Attack, Model


class SuiteCost(NamedTuple):
    """What a suite takes under three threats on a small NCAT model. `bench` estimates by it."""

    passes: int  # for each image
    calls: int  # forward and backward calls for each chunk, however few images are left in them


class Stage(NamedTuple):
    """One attack of a suite. It is run on the images that the stages before it left robust."""

    attack: Attack
    by_batch: bool = False  # It treats each batch apart, so work can be saved after each.
    afresh: bool = False  # It is given the images that those stages broke as well.
    ends_autoattack: bool = False  # The verdicts after it are AutoAttack's own.


class Suite:
    """An attack for `evaluate`. It only proposes images; the verifier decides what they prove."""

    takes_random_models: ClassVar[bool] = False
    batches_per_chunk: ClassVar[int] = 1  # More lets it refill its batches as images are broken.
    cost: ClassVar[SuiteCost | None] = None

    def takes(self, threat: Threat) -> bool:
        """Whether it can attack this threat. A built-in attack stands in where it cannot."""
        return threat.has_geometry()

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
        raise NotImplementedError

    def stages(self, is_random: bool) -> Sequence[Stage]:
        """The suite's attacks, for a model that is random or is not. By default, `attack` alone."""
        return [Stage(self.attack)]


class APGD(Suite):
    """AutoAttack's first two attacks, which papers on several norms report."""

    takes_random_models = True
    batches_per_chunk = 4
    cost = SuiteCost(2914, 12_400)
    attacks: ClassVar[tuple[str, ...]] = ("apgd-ce", "apgd-t")

    def takes(self, threat: Threat) -> bool:
        return threat.autoattack_name is not None

    def stages(self, is_random: bool) -> Sequence[Stage]:
        """The library seeds each attack on each batch anew, so stages give its own verdicts."""
        from pipeline.attacks.autoattack import run_autoattack, run_rand_version

        if is_random:
            attacks = [partial(run_rand_version, loss=loss) for loss in ("ce", "dlr")]
        else:
            attacks = [partial(run_autoattack, attacks=[name]) for name in self.attacks]
        return [Stage(attack, by_batch=True) for attack in attacks]


class Standard(APGD):
    """All of AutoAttack."""

    cost = SuiteCost(14_003, 58_800)
    attacks = ("apgd-ce", "apgd-t", "fab-t", "square")

    def stages(self, is_random: bool) -> Sequence[Stage]:
        *first, last = super().stages(is_random)
        return [*first, last._replace(ends_autoattack=True)]


class Fast(Suite):
    """Our own attack, which spends its budget on the images that are nearly broken."""

    takes_random_models = True
    batches_per_chunk = 8
    cost = SuiteCost(100, 1700)

    def takes(self, threat: Threat) -> bool:
        return threat.has_geometry() and not FewPixels().takes(threat)

    def stages(self, is_random: bool) -> Sequence[Stage]:
        from pipeline.attacks.averaged import averaged_attack
        from pipeline.attacks.fast import fast_attack

        if not is_random:
            return [Stage(fast_attack)]
        attacks = (partial(averaged_attack, by_margin=each) for each in (False, True))
        return [Stage(attack, by_batch=True) for attack in attacks]


class Both(Standard):
    """AutoAttack and `fast`. Each breaks images that the other misses."""

    cost = SuiteCost(14_103, 60_500)

    def stages(self, is_random: bool) -> Sequence[Stage]:
        # The budget of `fast` follows what it finds, so it does best when it sees every image.
        first, *rest = Fast().stages(is_random)
        return [*super().stages(is_random), first._replace(afresh=True), *rest]


class FewPixels(Suite):
    """For ℓ0, which `fast` alone overstates: that suite, then an attack on each of nine targets."""

    def takes(self, threat: Threat) -> bool:
        return isinstance(threat, L0)

    def stages(self, is_random: bool) -> Sequence[Stage]:
        from pipeline.attacks.few_pixels import few_pixels_attack

        targeted = (partial(few_pixels_attack, rank=rank) for rank in range(9))
        return [*Fast().stages(is_random), *(Stage(each, by_batch=True) for each in targeted)]


class PerceptualAttack(Suite):
    """Perceptual projected gradient descent, the one attack that we have for its threat."""

    def takes(self, threat: Threat) -> bool:
        return isinstance(threat, PPGD)

    def stages(self, is_random: bool) -> Sequence[Stage]:
        from pipeline.attacks.perceptual import ppgd_attack

        return [Stage(ppgd_attack, by_batch=True)]


SUITES = Registry[Suite](
    "suite", Suite, {"both": Both, "standard": Standard, "apgd": APGD, "fast": Fast}
)

_STAND_INS: dict[str, type[Suite]] = {"fast": Fast, "l0": FewPixels, "ppgd": PerceptualAttack}


def suite_for(threat: Threat, chosen: str) -> tuple[str, Suite]:
    """The chosen suite if it takes the threat, or else a built-in one that does, with its name."""
    for name, kind in [(chosen, SUITES.find(chosen)), *_STAND_INS.items()]:
        if (suite := kind()).takes(threat):
            return name, suite
    raise InputError(
        f"The {chosen} suite cannot attack the threat {threat.norm}, nor can a built-in one. Give "
        "the threat `project` and `steepest`, or name a suite that takes it with --suite."
    )
