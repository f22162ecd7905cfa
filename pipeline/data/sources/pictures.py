"""From an image file, as it really comes, to the pixels that a store holds."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

log = logging.getLogger(__name__)

# By content, whatever the name says. Not EPS and its like, which start another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"]
) | {".ppm", ".pgm", ".pbm", ".pnm"}
MAX_PIXELS = 2 * 89_478_485  # Pillow's own limit
# A longer strip is cut to this shape about its centre: enlarging all of it could take gigabytes.
MAX_ASPECT = 16
JPEG_QUALITY = 90

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Unreadable(Exception):
    """The message names the file and the cause."""


class Jpeg(NamedTuple):
    data: bytes
    height: int
    width: int


class Reading(NamedTuple):
    """`as_seen` applies EXIF rotation and lays transparency on white, as a viewer does."""

    as_seen: bool

    def size(self, path: Path, decode_up_to: float) -> tuple[int, int]:
        """Width and height: from the header alone, if a side is over `decode_up_to`."""
        with _opened(path) as image:
            return image.size if max(image.size) > decode_up_to else self._rgb(image).size

    def whole(self, path: Path) -> np.ndarray:
        with _opened(path) as image:
            return np.asarray(self._rgb(image))

    def centre_crop(self, path: Path, side: int) -> np.ndarray:
        """The pixels of torchvision's `Resize(256)` and `CenterCrop(224)`, for a side of 224."""
        from torchvision.transforms.functional import center_crop, resize

        with _opened(path) as image:
            return np.asarray(center_crop(resize(_trimmed(self._rgb(image)), margined(side)), side))

    def jpeg(self, path: Path, shorter_side: int) -> Jpeg:
        """Shrunk to this shorter side, and never enlarged."""
        with _opened(path) as opened:
            opened.draft(None, (2 * shorter_side, 2 * shorter_side))
            image = _trimmed(self._rgb(opened))
            if (shrink := shorter_side / min(image.size)) < 1:
                size = round(image.width * shrink), round(image.height * shrink)
                image = image.resize(size, Image.Resampling.BICUBIC)
            content = io.BytesIO()
            # From bare pixels, so that no profile or comment is carried into the store.
            Image.fromarray(np.asarray(image)).save(content, "JPEG", quality=JPEG_QUALITY)
            return Jpeg(content.getvalue(), image.height, image.width)

    def _rgb(self, image: Image.Image) -> Image.Image:
        if self.as_seen:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            # Pillow's own conversion clips at 255, which turns such an image white or black.
            values, top = np.asarray(image), 1 if image.mode == "F" else 65535
            if not 0 <= values.min() <= values.max() <= top:
                raise ValueError(f"its values are not within 0 to {top}")
            if 0 < values.max() < top / 16:
                _note_darkness()
            image = Image.fromarray((values * np.float32(255 / top)).round().astype(np.uint8))
        if self.as_seen and image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")


def margined(side: int) -> int:
    """256 for 224."""
    return round(side * 256 / 224)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise ValueError("it is a broken link, or not a regular file")
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        raise Unreadable(f"{path}: it is empty, or not {'/'.join(FORMATS)}") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"{path}: it has over {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # A damaged file can raise nearly anything in a decoder.
        raise Unreadable(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@cache
def _note_darkness() -> None:
    log.warning(
        "Some 16-bit or float images use under 1/16 of their range, as 12-bit data does, and are "
        "stored nearly black. Scale them to the full range first."
    )


def _trimmed(image: Image.Image) -> Image.Image:
    if max(image.size) <= MAX_ASPECT * min(image.size):
        return image
    width, height = (min(side, MAX_ASPECT * min(image.size)) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
