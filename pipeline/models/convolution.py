"""Convolutions as matrix products, which a CPU does faster on few pixels of many channels."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, pad

# AMX multiplies so fast that the copies here may cost more than they save. It is not measured.
IS_FASTER_HERE = not torch.cpu.get_capabilities().get("amx_bf16")
# With fewer, the products are too small to repay the work on the weights.
IMAGES_A_THREAD = 16

# Winograd's Bᵀ, G and Aᵀ: from 4 inputs, from 3 weights, and to 2 outputs, along one axis.
_INPUTS = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_WEIGHTS = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_OUTPUTS = ((1, 1, 1, 0), (0, 1, -1, -1))


class Convolution(nn.Conv2d):
    """It has no bias, and departs from `nn.Conv2d` only in bf16 on a CPU."""

    def __init__(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, padding: int | None = None
    ) -> None:
        """By default it is padded by half its size."""
        padding = size // 2 if padding is None else padding
        super().__init__(inputs, outputs, size, stride, padding, bias=False)
        self._has_other_forms = padding == size // 2
        self._least_images = IMAGES_A_THREAD * torch.get_num_threads()

    def kernels(self) -> Tensor:
        return self.weight

    def forward(self, features: Tensor) -> Tensor:
        kernels, is_worth_it = self.kernels(), IS_FASTER_HERE and self._has_other_forms
        if is_worth_it and _is_bf16_on_cpu(features) and len(features) >= self._least_images:
            channels, height, width = features.shape[1:]
            size, stride, pixels = self.kernel_size[0], self.stride[0], height * width
            if stride > 1 and channels >= max(128, pixels / 2):
                return by_patches(features, kernels, stride, torch.bfloat16)
            is_tiled = (size, stride) == (3, 1) and height % 2 == width % 2 == 0
            if is_tiled and channels >= max(256, 4 * pixels):
                return winograd(features, kernels, torch.bfloat16)
        return conv2d(features, kernels, None, self.stride, self.padding)


def cast_weights(model: nn.Module, dtype: torch.dtype) -> dict[str, Tensor]:
    """The model's parameters, detached, with those that autocast would cast already in `dtype`."""
    weights = {name: value.detach() for name, value in model.named_parameters()}
    for name, layer in model.named_modules():
        # Other subclasses may do more with a weight than autocast would cast.
        key, is_cast = f"{name}.weight", type(layer) in (nn.Conv2d, Convolution, nn.Linear)
        if is_cast and dtype != torch.float32 and key in weights:
            weights[key] = weights[key].to(dtype)
    return weights


def _is_bf16_on_cpu(features: Tensor) -> bool:
    is_cast = torch.is_autocast_enabled("cpu") and features.is_cpu
    return is_cast and torch.get_autocast_dtype("cpu") == torch.bfloat16


def by_patches(features: Tensor, weight: Tensor, stride: int, dtype: torch.dtype) -> Tensor:
    """One row for each patch, times the kernels."""
    size = weight.shape[-1]
    pixels = pad(features.to(dtype).permute(0, 2, 3, 1), [0, 0, *[size // 2] * 4])
    numbers = torch.arange(pixels.shape[:3].numel()).view(pixels.shape[:3])
    places = numbers.unfold(1, size, stride).unfold(2, size, stride)
    patches = pixels.flatten(0, 2).index_select(0, places.flatten()).view(*places.shape[:3], -1)
    return linear(patches, weight.to(dtype).permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


def winograd(features: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    """3×3 at stride 1, for an even height and width, by F(2×2, 3×3) of Lavin and Gray (2016).

    Each 2×2 tile of the output takes 16 multiplications where the direct way takes 36.
    """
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
