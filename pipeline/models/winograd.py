"""3×3 convolutions by Winograd's F(2×2, 3×3) (Lavin and Gray, 2016), as matrix products.

Each 2×2 tile of the output takes 16 multiplications where the direct way takes 36.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

# Their Bᵀ, G and Aᵀ: from 4 inputs, from 3 weights, and to 2 outputs, along one axis.
_INPUTS = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_WEIGHTS = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_OUTPUTS = ((1, 1, 1, 0), (0, 1, -1, -1))


class WinogradConv2d(nn.Conv2d):
    """A padded 3×3 convolution that takes the short way where it pays: bf16 training on a CPU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        if features.is_cpu and torch.is_autocast_enabled("cpu"):
            channels, height, width = features.shape[-3:]
            # The input's transform is dense, so it is cheap only on few pixels of many channels.
            pays = channels >= max(256, 4 * height * width) and height % 2 == width % 2 == 0
            if pays and torch.get_autocast_dtype("cpu") == torch.bfloat16:
                return winograd(features, self.weight, torch.bfloat16)
        return super().forward(features)


def winograd(features: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    """`conv2d(features, weight, padding=1)`, for an even height and width."""
    images, channels, height, width = features.shape
    to_tiles = torch.einsum("aiy,bjx->abijyx", _along(height, dtype), _along(width, dtype))
    tiles = to_tiles.reshape(-1, height * width) @ _by_position(features, dtype)
    kernels = _both_axes(_WEIGHTS, dtype) @ _by_position(weight, dtype)
    # One batched product would hand back the kernels' gradient transposed, which is slow to undo.
    factors = [each.view(16, -1, channels).unbind() for each in (tiles, kernels)]
    products = torch.stack([linear(*pair) for pair in zip(*factors, strict=True)])
    outputs = _both_axes(_OUTPUTS, dtype) @ products.flatten(1)
    outputs = outputs.view(2, 2, height // 2, width // 2, images, -1).permute(4, 2, 0, 3, 1, 5)
    return outputs.reshape(images, height, width, -1).permute(0, 3, 1, 2)


def _by_position(values: Tensor, dtype: torch.dtype) -> Tensor:
    """One row for each pixel, or for each place in a kernel."""
    moved = values.permute(2, 3, 0, 1).to(dtype, memory_format=torch.contiguous_format, copy=True)
    return moved.flatten(2).flatten(0, 1)


def _along(length: int, dtype: torch.dtype) -> Tensor:
    """Pads a line of pixels, cuts it into overlapping fours and transforms them: 4×tiles×length."""
    fours = pad(torch.eye(length, dtype=dtype), (0, 0, 1, 1)).unfold(0, 4, 2)
    return torch.einsum("ak,tlk->atl", torch.tensor(_INPUTS, dtype=dtype), fours)


def _both_axes(rows: tuple[tuple[float, ...], ...], dtype: torch.dtype) -> Tensor:
    matrix = torch.tensor(rows, dtype=dtype)
    return torch.kron(matrix, matrix)
