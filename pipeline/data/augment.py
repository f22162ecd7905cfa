"""Seeded augmentation on the device, so that every loader gives the same batches."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pipeline.config.recipe import DataSettings
from pipeline.data.dataset import to_unit_range
from pipeline.runtime.randomness import Randomness


def augment(pixels: Tensor, settings: DataSettings, randomness: Randomness) -> Tensor:
    """A random crop of each image padded with black, mirrored half the time, in [0, 1]."""
    count, height, width, channels = pixels.shape
    device, padding = pixels.device, settings.crop_padding
    top, left = randomness.fork("crop").integers(2 * padding + 1, (2, count, 1), device)
    rows, columns = top + torch.arange(height, device=device), torch.arange(width, device=device)
    if settings.flip:
        mirrored = randomness.fork("flip").integers(2, (count, 1), device).bool()
        columns = torch.where(mirrored, width - 1 - columns, columns)
    padded = pad(pixels, (0, 0, padding, padding, padding, padding))
    places = rows[:, :, None] * padded.shape[2] + (left + columns)[:, None, :]
    cropped = padded.flatten(1, 2).gather(1, places.view(count, -1, 1).expand(-1, -1, channels))
    return to_unit_range(cropped.view(pixels.shape))
