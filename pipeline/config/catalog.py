"""The names that a recipe may use, and where each is implemented.

The places are strings for `pkgutil.resolve_name`, so a recipe is checked without importing torch.
"""

from collections.abc import Callable
from statistics import mean
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pipeline.config.recipe import MethodSettings


# Halvings with which the perceptual attacks find their way back inside the bound.
PERCEPTUAL_BISECTIONS = 8


class Cost(NamedTuple):
    """For one image of one step. A pass that trains counts 3, and a gradient by the input 2."""

    attack_steps: float
    passes: float


class MethodEntry(NamedTuple):
    loss: str
    cost: Callable[["MethodSettings"], Cost]
    defaults: dict[str, Any]  # laid over a recipe that changes to this method


def _method(
    loss: str,
    cost: Callable[["MethodSettings"], Cost],
    threats: str,
    train: dict[str, Any] | None = None,
    **own: Any,
) -> MethodEntry:
    usual = {"choice": "alternate", "radius_ramp": 0, "steps": 10, "l1_steps": None}
    method = usual | {"threats": threats} | own
    return MethodEntry(f"pipeline.methods.{loss}", cost, {"method": method, "train": train or {}})


def _one_attack(method: "MethodSettings", last_look: int = 1) -> Cost:
    steps = mean(map(method.steps_for, method.threats))
    return Cost(steps, 2 * steps + last_look + 3)


def _every_attack(method: "MethodSettings", trains_on_all: bool) -> Cost:
    steps, count = sum(map(method.steps_for, method.norms)), len(method.norms)
    return Cost(steps, 2 * steps + count + 3 * (count if trains_on_all else 1))


def _msd(method: "MethodSettings") -> Cost:
    return Cost(method.steps, method.steps * (2 + len(method.norms)) + 3)


def _pat(method: "MethodSettings") -> Cost:
    """Passes through another network, to measure distance, are not counted."""
    measuring = 1 + method.steps + PERCEPTUAL_BISECTIONS
    return Cost(method.steps, 2 * method.steps + 3 + measuring * (method.distance == "self"))


_ALL = "linf,l2,l1"
METHODS = {
    "plain": MethodEntry(
        "pipeline.methods.plain:plain_loss",
        lambda _: Cost(0, 3),
        {"method": {"choice": "alternate"}},
    ),
    "rfgsm": _method("rfgsm:rfgsm_loss", lambda _: Cost(1, 5), "linf"),
    "nuat": _method("ncat:ncat_loss", lambda _: Cost(1, 8), "linf"),
    "ncat": _method("ncat:ncat_loss", lambda _: Cost(1, 8), "linf,l1", radius_ramp=0.9),
    "ncat-avg": _method(
        "ncat_avg:ncat_avg_loss",
        lambda method: Cost(len(method.norms), 3 + 5 * len(method.norms)),
        _ALL,
        radius_ramp=0.9,
    ),
    "pgd": _method("pgd:pgd_loss", lambda method: _one_attack(method, last_look=0), "linf"),
    "apgd": _method("apgd:apgd_loss", _one_attack, "l1"),
    "sat": _method("apgd:apgd_loss", _one_attack, _ALL, choice="random", l1_steps=20),
    "avg": _method("union:avg_loss", lambda method: _every_attack(method, True), _ALL),
    "max": _method("union:max_loss", lambda method: _every_attack(method, False), _ALL),
    "msd": _method("msd:msd_loss", _msd, _ALL, steps=50),
    "eat": _method(
        "apgd:apgd_loss",
        _one_attack,
        "linf,l1",
        train={"epochs": 3, "learning_rate": 0.05, "warmup": 0},
    ),
    "pat": _method("pat:pat_loss", _pat, "linf"),
}
# The others train against `method.threats`.
WITHOUT_NORMS = ("plain", "pat")
WITH_EVERY_NORM = ("ncat-avg", "avg", "max", "msd")
WITH_NUCLEAR_NORM = ("nuat", "ncat", "ncat-avg")
