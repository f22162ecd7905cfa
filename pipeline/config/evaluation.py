"""What a user asks of an evaluation. None means the default, which may depend on the model."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pipeline.config.documents import Section
from pipeline.config.radii import Radii, parse_radii
from pipeline.config.values import Count, Number, one_of
from pipeline.errors import InputError

SUITES = {
    "standard": "pipeline.attacks.autoattack:standard_suite",
    "apgd": "pipeline.attacks.autoattack:apgd_suite",
    "fast": "pipeline.attacks.fast:fast_suite",
}


Weights = Literal["best", "last", "raw"]


class Request(Section):
    model: str | None = None  # a run, an exported file or FILE.py:FACTORY
    weights: Weights | None = None
    data: Path | None = None
    images: Count | None = None
    threats: Radii | None = None
    suite: Annotated[str, one_of(SUITES)] = "standard"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    chunk_size: Count | None = None
    batch_size: Count | None = None
    curve_images: Annotated[int, Field(ge=0)] | None = None
    save_adversarials: bool = False
    deepen: Path | None = None
    ppgd: bool = False  # Either of the next two implies it.
    ppgd_network: str | None = None
    ppgd_bound: Annotated[Number, Field(gt=0)] | None = None

    @property
    def yardstick(self) -> str | None:
        """What measures PPGD's distance, if PPGD is asked for."""
        return self.ppgd_network or ("alexnet" if self.ppgd or self.ppgd_bound else None)

    def count_images(self, available: int) -> int:
        if (self.images or 0) > available:
            raise InputError(
                f"--images {self.images}, but the test set has {available}. Ask for fewer."
            )
        return self.images or available


def default_chunk_size(image_shape: Iterable[int]) -> int:
    return 250 if math.prod(image_shape) <= 3 * 64 * 64 else 50


def parse_threats(options: Iterable[str]) -> dict[str, float] | None:
    """Radii from `--threat linf=8/255 --threat l1=12`, or `--threat linf=8/255,l1=12`."""
    radii: dict[str, float] = {}
    for text in (part for option in options for part in option.split(",")):
        name, equals, radius = text.partition("=")
        try:
            if not equals:
                raise InputError("it should be NORM=RADIUS, as in linf=8/255.")
            if name.strip().lower() == "ppgd":
                raise InputError(f"PPGD is not a norm. Use --ppgd-bound {radius}.")
            given = parse_radii({name: radius})
            if given.keys() & radii.keys():
                raise InputError("that norm has a radius already. An evaluation has one for each.")
        except InputError as error:
            raise InputError(f"--threat {text}: {error}") from None
        radii |= given
    return radii or None


def parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise InputError(f"--shard {text} should be I/N with I from 0 to N - 1, as in 0/4.")
    return int(index), int(count)
