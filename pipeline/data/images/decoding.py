"""From an image file, as it really comes, to pixels."""

import io
import warnings
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from pipeline.data.images.depth import Range, to_eight_bits
from pipeline.errors import InputError

# A file is read by its content, whatever its name says. EPS and its like start another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"]
) | {".ppm", ".pgm", ".pbm", ".pnm"}
MAX_PIXELS = 2 * 89_478_485  # Pillow's own limit

# Pillow reads only the high bytes of 16-bit colour. Told the other byte order, it reads the low.
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB")
} | {"LA;16B": "RGBA"}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Unreadable(Exception):
    """The message names the file and the cause."""


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8, of shape (height, width, 1 or 3)
    deep: np.ndarray | None  # the file's own values, if it has more than 8 bits


def decode(
    content: bytes, name: str, as_seen: bool, pixel_range: Range | None, draft: int | None = None
) -> Decoded:
    """`as_seen` applies EXIF rotation and lays transparency on white, as a viewer does.

    With `draft`, a JPEG may be shrunk as it is decoded, but not below that side.
    """
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if draft:
            image.draft(None, (draft, draft))
        layout = _layout(image.tile[0]) if image.format in ("PNG", "TIFF") else ""
        _load(image, as_seen)
        deep = np.asarray(image)[..., None] if image.mode.startswith(("I", "F")) else None
        if layout in _LOW_BYTES:
            deep = _sixteen_bit_colour(image, content, layout, as_seen)
        pixels = _plain(image) if deep is None else to_eight_bits(deep, pixel_range, name)
        if as_seen and image.has_transparency_data:
            pixels = _on_white(pixels, image.convert("RGBA").getchannel("A"))
        return Decoded(pixels, deep)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise Unreadable(f"{name}: it is empty, or not {'/'.join(FORMATS)}") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"{name}: it has over {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # A damaged file can raise nearly anything in a decoder.
        raise Unreadable(f"{name}: {error}") from None


def as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_pixels(image: Image.Image) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)


def has_colour(pixels: np.ndarray) -> bool:
    return bool((pixels != pixels[..., :1]).any())


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """For one image or a batch. Colour becomes grey by its luma."""
    if pixels.shape[-1] == channels:
        return pixels
    stacked = as_image(pixels.reshape(-1, *pixels.shape[-2:]))
    return np.asarray(stacked.convert("L" if channels == 1 else "RGB")).reshape(
        *pixels.shape[:-1], channels
    )


def _load(image: ImageFile.ImageFile, as_seen: bool) -> None:
    image.load()
    # Looking for a rotation takes a fifth of the time of a small image, and few have any.
    if as_seen and any("exif" in str(key) or "xmp" in str(key) for key in image.info):
        ImageOps.exif_transpose(image, in_place=True)


def _plain(image: Image.Image) -> np.ndarray:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    pixels = as_pixels(image if image.mode == mode else image.convert(mode))
    return pixels[..., :1] if image.mode.startswith("P") and not has_colour(pixels) else pixels


def _on_white(pixels: np.ndarray, alpha: Image.Image) -> np.ndarray:
    front = as_image(pixels).convert("RGBA")
    front.putalpha(alpha)
    flat = Image.alpha_composite(Image.new("RGBA", front.size, "white"), front)
    return as_pixels(flat)[..., : pixels.shape[2]]


def _layout(tile: Any) -> str:
    return tile.args if isinstance(tile.args, str) else tile.args[0]


def _sixteen_bit_colour(
    high: Image.Image, content: bytes, layout: str, as_seen: bool
) -> np.ndarray:
    low, other = Image.open(io.BytesIO(content), formats=FORMATS), _LOW_BYTES[layout]
    low.tile = [
        tile._replace(args=other if isinstance(tile.args, str) else (other, *tile.args[1:]))  # type: ignore[index]
        for tile in low.tile
    ]
    _load(low, as_seen)
    bands = slice(1, 2) if layout.startswith("LA") else slice(3)
    return as_pixels(high)[..., bands].astype(np.uint16) << 8 | as_pixels(low)[..., bands]
