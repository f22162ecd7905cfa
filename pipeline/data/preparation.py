"""The options of `prepare` that do not depend on the source."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from pipeline.config.documents import Section
from pipeline.config.values import Number, parse_number
from pipeline.errors import InputError

LARGEST_SIDE = 512


def _pixel_range(value: Any) -> tuple[float, float]:
    *low, high = map(parse_number, re.split(r"[,:\s]+", str(value).strip("()[] "), maxsplit=1))
    if not (black := low[0] if low else 0) < high:
        raise InputError("it should be the value of white, or those of black and white, as 0,4095.")
    return black, high


def _one_or_three(value: Any) -> Any:
    if str(value) not in ("1", "3"):
        raise InputError("it should be 1 for greyscale, or 3 for colour.")
    return value


class Preparation(Section):
    validation_share: Annotated[Number, Field(ge=0, le=0.5)] = 0.02
    test_share: Annotated[Number, Field(ge=0, le=1)] = 0.1
    seed: Annotated[int, Field(ge=0)] = 0
    keep_copies: bool = False
    channels: Annotated[int, BeforeValidator(_one_or_three)] | None = None
    pixel_range: Annotated[tuple[float, float], BeforeValidator(_pixel_range)] | None = None
    size: Annotated[int, Field(ge=16, le=LARGEST_SIDE)] | None = None
    stored_size: Annotated[int, Field(ge=16, le=640)] | None = None
    skip_unreadable: bool = False
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
