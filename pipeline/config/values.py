"""Kinds of value that settings share: numbers, proportions, lists and names from a table."""

import itertools
import math
import re
from collections.abc import Collection, Iterable
from fractions import Fraction
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from pipeline.config.documents import suggest
from pipeline.errors import InputError

T = TypeVar("T")


def parse_number(value: Any) -> float:
    """A number, also when written as `8/255` or `5e-4`."""
    numerator, slash, denominator = str(value).partition("/")
    try:
        return float(numerator) / float(denominator) if slash else float(numerator)
    except (ValueError, ZeroDivisionError):
        raise InputError("it should be a number, such as 0.5, 5e-4 or 8/255.") from None


def format_radius(radius: float) -> str:
    """`8/255` where the radius is that and has no short decimal form."""
    levels = Fraction(radius * 255).limit_denominator(10)
    if round(radius, 4) != radius and math.isclose(levels, radius * 255, rel_tol=1e-9):
        return f"{float(levels):g}/255"
    return f"{radius:g}"


def spans(numbers: Iterable[int], separator: str = ", ") -> str:
    """`0-2, 5` for 0, 1, 2 and 5."""
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    return separator.join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def multiples_around(value: int, unit: int) -> str:
    below = value // unit * unit
    return f"{below} or {below + unit}"


def one_of(choices: Collection[str]) -> AfterValidator:
    def chosen(name: str) -> str:
        if name not in choices:
            raise InputError(f"unknown name. {suggest(name, list(choices))}")
        return name

    return AfterValidator(chosen)


def below_one(value: float) -> float:
    if value >= 1:
        raise InputError(f"pixels run from 0 to 1. Did you mean {value:g}/255?")
    return value


def is_auto(value: Any) -> bool:
    return str(value).lower() == "auto"


def _pixel_size(value: Any) -> float | str:
    if is_auto(value):
        return "auto"
    if not (number := parse_number(value)) >= 0:
        raise InputError("it should be 0 or more.")
    return below_one(number)


def known(value: float | Literal["auto"]) -> float:
    """A setting of a recipe that has been fitted to its images."""
    assert value != "auto"
    return value


def _with_exponent(value: Any) -> Any:
    """`1e5` as a number, which then counts if it is whole."""
    return float(value) if re.fullmatch(r"[\d.]+[eE]\+?\d+", str(value)) else value


def lower(value: Any) -> str:
    return str(value).lower()


def listed(value: Any) -> Any:
    """A list, also from `a,b` or from nothing."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [] if value is None else value


Number = Annotated[float, BeforeValidator(parse_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Proportion = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_with_exponent)]
AttackSteps = Annotated[Count, Field(le=1000)]
ListOf = Annotated[list[T], BeforeValidator(listed)]
PixelSizeOrAuto = Annotated[float | Literal["auto"], BeforeValidator(_pixel_size)]
