"""From pixels of more than 8 bits to the 8 bits that a store holds."""

import numpy as np

from pipeline.errors import InputError

Range = tuple[float, float]  # the values of black and of white

_WAY_OUT = (
    "Give the value of white with --pixel-range, such as 4095 for 12 bits or 65535 for 16, or "
    "those of black and white, as in --pixel-range=-1024,3071."
)


def to_eight_bits(values: np.ndarray, given: Range | None, name: str) -> np.ndarray:
    """Unless a range is given, white is 1 among floats and 65,535 among whole numbers."""
    black, white = given or (0, usual_white(values))
    low, high, slack = float(values.min()), float(values.max()), (white - black) / 1024
    if not black - slack <= low <= high <= white + slack:
        raise InputError(
            f"{name} has values from {low:g} to {high:g}, which are not within {black:g} to "
            f"{white:g}. {_WAY_OUT}"
        )
    scaled = (values.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black))
    return scaled.round().astype(np.uint8)


def peak_of(values: np.ndarray) -> float:
    """An image's brightest value, as a proportion of the usual white."""
    return float(values.max()) / usual_white(values)


def check_range_is_used(peaks: np.ndarray, name: str) -> None:
    """Refuse images that the usual range would make dark, as it does 12 bits in a 16-bit file.

    All of a data set is judged together, so one dark picture or one bright pixel decides nothing.
    """
    if len(peaks) and (peaks.max() < 1 / 2 or np.median(peaks) < 1 / 16):
        raise InputError(
            f"The 16-bit or float images in {name} use little of their range: a typical one "
            f"reaches {np.median(peaks):.1%} of it, so they would be stored too dark. {_WAY_OUT}"
        )


def usual_white(values: np.ndarray) -> int:
    return 1 if values.dtype.kind in "fb" else 65535
