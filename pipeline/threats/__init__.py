"""The geometry of each norm, on batches of float32 images in [0, 1]. Tensors only."""

from collections.abc import Mapping
from pkgutil import resolve_name

from torch import Tensor

from pipeline.config.radii import NORMS
from pipeline.threats.base import Threat

__all__ = ["Threat", "make_threat", "make_threats"]


def make_threat(norm: str, radius: float, radius_fraction: Tensor | None = None) -> Threat:
    return resolve_name(NORMS[norm])(radius, radius_fraction)


def make_threats(radii: Mapping[str, float]) -> list[Threat]:
    return [make_threat(norm, radius) for norm, radius in radii.items()]
