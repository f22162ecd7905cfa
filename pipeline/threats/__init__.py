"""Threats, on batches of float32 images in [0, 1].

This package does not import torch, so that a mistyped name or radius is refused at once.
"""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pipeline.config.components import Registry
from pipeline.config.radii import each_radius
from pipeline.errors import InputError
from pipeline.threats.base import Threat
from pipeline.threats.l0 import L0
from pipeline.threats.l1 import L1
from pipeline.threats.l2 import L2
from pipeline.threats.linf import Linf
from pipeline.threats.perceptual import PPGD

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["THREATS", "Threat", "check_radii", "make_threat", "make_threats"]

log = logging.getLogger(__name__)

THREATS = Registry[Threat]("threat", Threat, {kind.norm: kind for kind in (Linf, L2, L1, L0, PPGD)})

_OTHER_COLUMNS = ("index", "label", "clean", "union", "average")


def make_threat(name: str, radius: float, radius_fraction: Tensor | None = None) -> Threat:
    return THREATS.find(name)(radius, radius_fraction)


def make_threats(radii: Mapping[str, float]) -> list[Threat]:
    return [make_threat(name, radius) for name, radius in radii.items()]


def check_radii(
    radii: Mapping[str, float | str | Sequence[float]],
    image_shape: Sequence[int] | None = None,
    *,
    trainable: bool = False,
) -> None:
    """Refuse an unknown threat, and a radius that must have been meant in other units.

    This imports the threats that it is given, so give it only names that the user trusts.
    """
    owners: dict[str, type | None] = {**dict.fromkeys(_OTHER_COLUMNS), **THREATS.built_in}
    seen = set()
    for name, radius in radii.items():
        kind = THREATS.find(name)
        if kind.size is Threat.size and kind.distance is Threat.distance:
            raise InputError(f"The threat {name} must define `size`, so that attacks are verified.")
        is_free = owners.setdefault(kind.norm, kind) is kind and kind not in seen
        if not (is_free and re.fullmatch(r"\w[\w-]*", kind.norm)):
            raise InputError(
                f"The threat {name} is called `{kind.norm}` in results, which is taken or is not "
                "one word. Name it once, and give its class a `norm` of its own."
            )
        seen.add(kind)
        if trainable and not (kind.has_geometry() and kind.in_union):
            raise InputError(
                f"A recipe's threats must count in the union and define `project` and `steepest`, "
                f"and {name} does not. Give it to `evaluate`, as --threat {name}={radius}."
            )
        for each in () if isinstance(radius, str) else each_radius(radius):
            _check_radius(kind, each, image_shape)


def _check_radius(kind: type[Threat], radius: float, image_shape: Sequence[int] | None) -> None:
    if kind.whole_radius and radius % 1:
        raise InputError(
            f"The {kind.norm} radius is a count, and {radius:g} is not a whole number."
        )
    # Until the images are known, only a diameter that does not grow with them can be exceeded.
    if radius >= kind.diameter(math.prod(image_shape) if image_shape else 2**40):
        way = "Give a smaller one." if kind.whole_radius else f"Did you mean {radius:g}/255?"
        raise InputError(
            f"The {kind.norm} radius {radius:g} can turn any image into any other, as pixels "
            f"run from 0 to 1. {way}"
        )
    if image_shape and radius < kind.usual_radius / 100:
        log.warning(
            f"The {kind.norm} radius {radius:g} is so small that most images survive it. "
            f"CIFAR-10's usual one is {kind.usual_radius}, not divided by 255."
        )
