"""Seeded augmentation on the device, so that every loader gives the same batches."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pipeline.data.dataset import to_unit_range
from pipeline.runtime.randomness import Randomness


def augment(pixels: Tensor, padding: int, flip: bool, randomness: Randomness) -> Tensor:
    """A random crop of each image padded with black, mirrored half the time, in [0, 1]."""
    count, height, width, channels = pixels.shape
    device = pixels.device
    if padding:
        top, left = randomness.fork("crop").integers(2 * padding + 1, (2, count, 1), device)
        rows = top + torch.arange(height, device=device)
        columns = left + torch.arange(width, device=device)
        padded = pad(pixels, (0, 0, padding, padding, padding, padding)).flatten(1, 2)
        places = rows[:, :, None] * (width + 2 * padding) + columns[:, None, :]
        pixels = padded.gather(1, places.view(count, -1, 1).expand(-1, -1, channels))
    images = to_unit_range(pixels.view(count, height, width, channels))
    if flip:
        mirrored = randomness.fork("flip").integers(2, (count, 1, 1, 1), device).bool()
        images = torch.where(mirrored, images.flip(3), images)
    return images
