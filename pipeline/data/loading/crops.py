"""Random resized crops, as a function of a key and an image's index."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.runtime.randomness import Randomness

_TRIES = 10
_WIDEST = 4 / 3


@dataclass(frozen=True)
class Crops:
    """torchvision's `RandomResizedCrop` distribution, for one epoch."""

    randomness: Randomness
    least_area: float

    def boxes(self, indices: np.ndarray, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Rows of top, bottom, left and right."""
        count = 2 * _TRIES + 2
        places = torch.from_numpy(indices[:, None] * count + np.arange(count))
        draws = self.randomness.bits_at(places).numpy() / 2**32
        whole = np.stack([heights, widths]).astype(np.float64)[..., None]
        area = whole.prod(0) * (self.least_area + (1 - self.least_area) * draws[:, :_TRIES])
        ratio = np.exp(math.log(_WIDEST) * (2 * draws[:, _TRIES:-2] - 1))
        tries = np.sqrt([area / ratio, area * ratio]).round()
        fits = np.asarray(((tries > 0) & (tries <= whole)).all(0))
        # Where no try fits: the centre, as nearly whole as the shapes allow.
        whole, found = whole[..., 0], fits.any(1)
        centre = np.minimum(whole, (whole[::-1] * _WIDEST).round())
        size = np.where(found, tries[:, np.arange(len(indices)), fits.argmax(1)], centre)
        corner = np.floor(np.where(found, draws[:, -2:].T * (whole - size + 1), (whole - size) / 2))
        return np.stack([corner, corner + size], 2).transpose(1, 0, 2).reshape(-1, 4).astype(int)
