"""Seeded augmentation on the device, so that every loader gives the same batches."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from pipeline.data.dataset import to_unit_range
from pipeline.runtime.randomness import Randomness


def augment(pixels: Tensor, padding: int, flip: bool, randomness: Randomness) -> Tensor:
    """A random crop of each image padded with black, mirrored half the time, in [0, 1].

    It copies whole rows, which is several times faster than gathering pixels.
    """
    count, height, width, channels = pixels.shape
    planes = pad(pixels.permute(0, 3, 1, 2).contiguous(), [padding] * 4)
    source = torch.stack([planes, planes.flip(3)]) if flip else planes[None]
    starts, shifts = _row_places(source.shape, padding, pixels.device)
    chosen = shifts[randomness.integers(len(shifts), [count, 1], pixels.device)]
    rows = source.flatten().unfold(0, width, 1).index_select(0, (starts + chosen).flatten())
    return to_unit_range(rows.view(count, channels, height, width).permute(0, 2, 3, 1))


def cutmix(
    images: Tensor, labels: Tensor, classes: int, probability: float, randomness: Randomness
) -> tuple[Tensor, Tensor]:
    """CutMix (Yun et al., 2019). Returns the images, and a row of probabilities for each.

    With the given probability, an image takes a box from the one before it in the batch, and as
    much of that one's label as the box covers.
    """
    count, _, height, width = images.shape
    draws = (randomness.uniform_like(images.new_empty(4, count, 1)) + 1) / 2
    half_side = draws[0].sqrt() / 2 * (draws[1] < probability)
    rows, columns = (
        ((torch.arange(length, device=images.device) + 0.5) / length - centre).abs() < half_side
        for length, centre in ((height, draws[2]), (width, draws[3]))
    )
    box = rows[:, None, :, None] & columns[:, None, None, :]
    own = (labels[:, None] == torch.arange(classes, device=images.device)).float()
    mixed = own.lerp(own.roll(1, 0), box.float().mean((2, 3)))
    return torch.where(box, images.roll(1, 0), images), mixed


@cache  # Never emptied: a captured graph keeps reading these tensors.
def _row_places(shape: torch.Size, padding: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where each image's rows start in its first crop, and how far on each possible crop lies."""
    span, width = 2 * padding + 1, shape[-1]
    rows = torch.arange(shape[:-1].numel(), device=device).view(shape[:-1]) * width
    shifts = rows[:, 0, 0, :span, None] + torch.arange(span, device=device)
    return rows[0, :, :, : shape[-2] - 2 * padding].flatten(1), shifts.flatten()
