"""How an evaluation is cut up, and how its options are written."""

import math
import re
from collections.abc import Iterable

from pipeline.config.components import file_reference
from pipeline.config.radii import parse_radii
from pipeline.errors import InputError


def default_batch_size(image_shape: Iterable[int]) -> int:
    return 250 if math.prod(image_shape) <= 3 * 64 * 64 else 50


default_chunk_size = default_batch_size  # TEMPORARY


def parse_threats(options: Iterable[str]) -> dict[str, float]:
    """Radii from `--threat linf=8/255 --threat l1=12`, or `--threat linf=8/255,l1=12`."""
    radii: dict[str, float] = {}
    for text in (part for option in options for part in _parts(option)):
        name, equals, radius = text.rpartition("=")
        try:
            if not equals:
                raise InputError("it should be NAME=RADIUS, as in linf=8/255.")
            given = parse_radii({name: radius})
            if given.keys() & radii.keys():
                raise InputError("that threat has a radius already. Give one for each.")
        except InputError as error:
            raise InputError(f"--threat {text}: {error}") from None
        radii |= given
    return radii


def _parts(option: str) -> list[str]:
    """Split at commas, unless the option is one file's threat, whose path may hold some."""
    is_one = file_reference(option.rpartition("=")[0]) and not re.search(r"=[\d./e-]+,", option)
    return [option] if is_one else option.split(",")


def parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise InputError(f"--shard {text} should be I/N with I from 0 to N - 1, as in 0/4.")
    return int(index), int(count)


def __getattr__(name: str) -> object:  # TEMPORARY
    if name != "Request":
        raise AttributeError(name)
    return __import__("pipeline.evaluation.request", fromlist=[name]).Request
