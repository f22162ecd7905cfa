"""An image is known by a 64-bit digest of its pixels, taken before any resizing or cropping."""

import hashlib
from collections.abc import Iterable

import numpy as np


def image_digest(pixels: np.ndarray) -> int:
    """For (height, width, channels). A grey image has the digest of its copy in three channels."""
    if pixels.shape[2] == 1:
        pixels = np.concatenate([pixels] * 3, axis=2)
    digest = hashlib.sha256(b"%d %d " % pixels.shape[:2])
    digest.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(digest.digest()[:8])


def image_digests(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.fromiter(map(image_digest, images), np.uint64)
