"""Images of many sizes: a centre crop of each held-out one, and a JPEG of each training one."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from pipeline.data.images.decoding import as_image, as_pixels

# A longer strip is cut to this shape about its centre, as enlarging all of it could take gigabytes.
MAX_ASPECT = 16
JPEG_QUALITY = 90


class Jpeg(NamedTuple):
    data: bytes
    height: int
    width: int


def margined(side: int) -> int:
    """The shorter side of a photograph before it is cropped: 256 for 224."""
    return round(side * 256 / 224)


def centre_crop(pixels: np.ndarray, side: int) -> np.ndarray:
    """The pixels of torchvision's `Resize(256)` and `CenterCrop(224)`, for a side of 224."""
    from torchvision.transforms.functional import center_crop, resize

    return as_pixels(center_crop(resize(_trimmed(pixels), margined(side)), side))


def as_jpeg(pixels: np.ndarray, shorter_side: int) -> Jpeg:
    """The image is shrunk to this shorter side, and never enlarged."""
    image, content = _trimmed(pixels), io.BytesIO()
    if (shrink := shorter_side / min(image.size)) < 1:
        size = round(image.width * shrink), round(image.height * shrink)
        image = image.resize(size, Image.Resampling.BICUBIC)
    image.save(content, "JPEG", quality=JPEG_QUALITY)
    return Jpeg(content.getvalue(), image.height, image.width)


def _trimmed(pixels: np.ndarray) -> Image.Image:
    height, width = (min(side, MAX_ASPECT * min(pixels.shape[:2])) for side in pixels.shape[:2])
    top, left = (pixels.shape[0] - height) // 2, (pixels.shape[1] - width) // 2
    return as_image(pixels[top : top + height, left : left + width])
