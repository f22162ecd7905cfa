"""A network that is quick to simulate, with BatchNorm and dropout, for 32×32 images."""

from torch import nn


def build(classes):
    layers = [nn.Conv2d(3, 4, 4, stride=4), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 2, 2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, classes))
