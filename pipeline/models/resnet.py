"""Residual networks for small images."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from pipeline.models.convolution import Convolution
from pipeline.models.layers import blur, on_grid

Activation = Callable[[], nn.Module]


def _conv_norm(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [Convolution(inputs, outputs, size, stride), nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    """The basic block of He et al. (2015)."""

    def __init__(self, inputs: int, outputs: int, stride: int, activation: Activation) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *_conv_norm(inputs, outputs, stride=stride), activation(), *_conv_norm(outputs, outputs)
        )
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = nn.Sequential(*(_conv_norm(inputs, outputs, 1, stride) if reshapes else []))
        self.activation = activation()

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(self.residual(features).add_(self.shortcut(features)))


class PreActBlock(nn.Module):
    """The pre-activation block of He et al. (2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int, activation: Activation) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), activation())
        self.residual = nn.Sequential(
            *_conv_norm(inputs, outputs, stride=stride), activation(), Convolution(outputs, outputs)
        )
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = Convolution(inputs, outputs, 1, stride) if reshapes else None

    def forward(self, features: Tensor) -> Tensor:
        activated = self.activate(features)
        skipped = features if self.shortcut is None else self.shortcut(activated)
        return self.residual(activated).add_(skipped)


def _stages(
    block: type[Block | PreActBlock],
    widths: Sequence[int],
    depth: int,
    activation: Activation,
    inputs: int = 0,
) -> list[nn.Module]:
    """`depth` blocks at each width. Every stage after the first halves the resolution."""
    blocks: list[nn.Module] = []
    for stage, width in enumerate(widths):
        before, stride = (widths[stage - 1], 2) if stage else (inputs or width, 1)
        blocks.append(block(before, width, stride, activation))
        blocks.extend(block(width, width, 1, activation) for _ in range(depth - 1))
    return blocks


def _head(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def _relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def resnet18(classes: int, channels: int = 3) -> nn.Module:
    """ResNet-18 as used on CIFAR: a 3×3 stem and no pooling."""
    stages = _stages(Block, (64, 128, 256, 512), 2, _relu)
    return nn.Sequential(*_conv_norm(channels, 64), _relu(), *stages, *_head(512, classes))


def preact_resnet18(classes: int, channels: int = 3) -> nn.Module:
    stages = _stages(PreActBlock, (64, 128, 256, 512), 2, _relu)
    return nn.Sequential(
        Convolution(channels, 64), *stages, nn.BatchNorm2d(512), _relu(), *_head(512, classes)
    )


def wide_resnet(classes: int, depth: int, width: int, channels: int = 3) -> nn.Module:
    """Zagoruyko and Komodakis (2016), without dropout."""
    widths, blocks = [width * base for base in (16, 32, 64)], (depth - 4) // 6
    stages = _stages(PreActBlock, widths, blocks, _relu, inputs=16)
    last = widths[-1]
    return nn.Sequential(
        Convolution(channels, 16), *stages, nn.BatchNorm2d(last), _relu(), *_head(last, classes)
    )


def small_resnet(classes: int, channels: int = 3) -> nn.Module:
    """A network that a CPU trains in minutes: two plain layers, two blocks, and a dense head.

    Adversarial training underfits at this size, and a head that keeps the 4×4 layout fits better
    than one that averages over it. Without the blur it learns to answer single saturated pixels,
    which one ℓ1 step does not find and many do.
    """
    return nn.Sequential(
        _Blur(),
        *_conv_norm(channels, 32, stride=2),
        nn.SiLU(),
        *_conv_norm(32, 64, stride=2),
        nn.SiLU(),
        *_stages(Block, (64, 128), 1, nn.SiLU),
        _Grid(4),
        nn.Linear(128 * 4 * 4, 256, bias=False),
        nn.BatchNorm1d(256),
        nn.SiLU(),
        nn.Linear(256, classes),
    )


class _Blur(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return blur(images)


class _Grid(nn.Module):
    """The features on a square grid of a fixed size, as one row an image."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def forward(self, features: Tensor) -> Tensor:
        return on_grid(features, self._size).permute(0, 2, 3, 1).flatten(1)
