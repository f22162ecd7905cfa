"""How an evaluation is cut up, and how its options are written."""

import math
import re
from collections.abc import Iterable

from pipeline.config.radii import parse_several_radii
from pipeline.errors import InputError


def default_batch_size(image_shape: Iterable[int]) -> int:
    return 250 if math.prod(image_shape) <= 3 * 64 * 64 else 50


def parse_threats(options: Iterable[str]) -> dict[str, tuple[float, ...]]:
    """Radii from `--threat linf=8/255 --threat l1=12`, or `--threat linf=4/255,8/255,l1=12`."""
    radii: dict[str, tuple[float, ...]] = {}
    for text in (part for option in options for part in _each_threat(option)):
        name, equals, radius = text.rpartition("=")
        try:
            if not equals:
                raise InputError("it should be NAME=RADIUS, as in linf=8/255.")
            if re.search(r"(^|,)0,\d", radius):
                raise InputError(
                    "a comma separates radii. Write a decimal with a point, as in 0.5."
                )
            given = parse_several_radii({name: radius})
            if given.keys() & radii.keys():
                raise InputError("that threat has a radius already. Write several as NAME=A,B.")
        except InputError as error:
            raise InputError(f"--threat {text}: {error}") from None
        radii |= given
    return radii


def _each_threat(option: str) -> list[str]:
    """Split at each comma that a name follows, and not another radius."""
    threats: list[str] = []
    for part in option.split(","):
        # A file's path may hold a comma too, before the threat has had its `=`.
        if threats and ("=" not in part or "=" not in threats[-1]):
            threats[-1] += f",{part}"
        else:
            threats.append(part)
    return threats


def parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise InputError(f"--shard {text} should be I/N with I from 0 to N - 1, as in 0/4.")
    return int(index), int(count)
