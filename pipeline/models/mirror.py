"""Our own networks, which give an image and its mirror image the same logits.

Every kernel comes with its mirror image, as in a group convolution (Cohen and Welling, 2016). So a
feature is learnt once for both sides, and a layer has half the weights for its arithmetic.
Mirroring the image mirrors each feature map, and swaps the first half of them with the second.
"""

import torch
from torch import Tensor, nn

from pipeline.models.convolution import Convolution
from pipeline.models.layers import blur, blur_colour, on_grid

_GRID = 4


def mirror_network(
    classes: int,
    depth: int,
    width: int,
    channels: int = 3,
    hidden: int = 128,
    coarse_colour: bool = False,
) -> nn.Module:
    """Three stages, each at half the last one's resolution, and a head that keeps the layout.

    The middle stage has `depth` residual layers of `width` channels.
    """
    stages = [(width // 2, depth // 3, 0), (width, depth, 0), (2 * width, (depth + 1) // 2, 1)]
    layers: list[nn.Module] = [_CoarseColour()] if coarse_colour else []
    for stage, (outputs, residuals, padding) in enumerate(stages):
        halving = _MirroredConvolution(channels, outputs, 2, padding, is_first=not stage)
        # A bounded first activation limits what a blot of saturated pixels can do.
        layers += [_OddSides(), _activated(halving, nn.SiLU() if stage else nn.Tanh())]
        layers += [_Residual(outputs) for _ in range(residuals)]
        channels = outputs
    return nn.Sequential(*layers, _Head(channels, hidden), nn.Linear(hidden, classes))


class _MirroredConvolution(Convolution):
    """It stores the kernels of the first half of its outputs, and mirrors them for the rest."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, padding: int, is_first: bool = False
    ) -> None:
        super().__init__(inputs, outputs // 2, 3, stride, padding)
        self._swap = 0 if is_first else inputs // 2  # Colours do not come in pairs.

    def kernels(self) -> Tensor:
        return _with_mirror_image(self.weight, self._swap)


class _PairedBatchNorm(nn.BatchNorm2d):
    """A channel and its mirrored twin share their statistics, their scale and their bias."""

    def forward(self, features: Tensor) -> Tensor:
        # With the channels last in memory, none of this moves any data.
        pixels = features.permute(0, 2, 3, 1)
        twins = pixels.unflatten(3, (2, -1)).flatten(2, 3).permute(0, 3, 1, 2)
        return super().forward(twins).permute(0, 2, 3, 1).reshape_as(pixels).permute(0, 3, 1, 2)


def _activated(convolution: _MirroredConvolution, activation: nn.Module) -> nn.Module:
    return nn.Sequential(convolution, _PairedBatchNorm(convolution.out_channels), activation)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = _activated(_MirroredConvolution(width, width, 1, 1), nn.SiLU())

    def forward(self, features: Tensor) -> Tensor:
        return features + self.change(features)


class _CoarseColour(nn.Module):
    """Photographs have little fine detail in colour, so ℓ1 attacks find untrained holes there."""

    def forward(self, images: Tensor) -> Tensor:
        return blur_colour(images)


class _OddSides(nn.Module):
    """A stride of 2 treats left and right alike only on an odd width, which a blur makes.

    On the image itself, the blur also weakens single saturated pixels, which ℓ1 attacks use.
    """

    def forward(self, features: Tensor) -> Tensor:
        return features if features.shape[3] % 2 else blur(features)


class _Head(nn.Module):
    """One dense layer on a grid of the features, summed over that grid and its mirror image."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.dense = nn.Sequential(
            nn.Linear(_GRID * _GRID * channels, hidden, bias=False),
            nn.BatchNorm1d(hidden),
            nn.SiLU(),
        )

    def forward(self, features: Tensor) -> Tensor:
        grid = on_grid(features, _GRID)
        rows = _with_mirror_image(grid, grid.shape[1] // 2).permute(0, 2, 3, 1).flatten(1)
        return self.dense(rows).unflatten(0, (2, -1)).sum(0)


def _with_mirror_image(maps: Tensor, swap: int) -> Tensor:
    """Kernels or feature maps, and then their mirror images with the channels moved by `swap`."""
    pixels = maps.permute(0, 2, 3, 1)
    return torch.cat([pixels, pixels.flip(2).roll(swap, 3)]).permute(0, 3, 1, 2)
