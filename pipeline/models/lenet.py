"""A very small network for 28×28 digits."""

from torch import nn


def lenet(classes: int, channels: int = 1) -> nn.Module:
    """LeNet's plan of two convolutions and two dense layers, with strides in place of pooling.

    Its activation is smooth, because with ReLU it soon learns to withstand one ℓ∞ step and no more.
    """
    return nn.Sequential(
        nn.Conv2d(channels, 16, 5, stride=2, padding=2, bias=False),
        nn.BatchNorm2d(16),
        nn.SiLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.SiLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128, bias=False),
        nn.BatchNorm1d(128),
        nn.SiLU(),
        nn.Linear(128, classes),
    )
