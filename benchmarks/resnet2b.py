"""A small ReLU network that the α,β-CROWN team trained at ℓ∞ 2/255.

`build` reads `resnet2b/weights.safetensors` from the folder that NCAT_TEST_DATA names.
"""

import os
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Sequential(
            *([nn.Conv2d(inputs, outputs, 1, stride)] if stride > 1 else [])
        )

    def forward(self, features: Tensor) -> Tensor:
        return (self.conv2(self.conv1(features).relu()) + self.shortcut(features)).relu()


class ResNet2b(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(
            torch.tensor([0.4914, 0.4822, 0.4465]).view(3, 1, 1), persistent=False
        )
        self.std = nn.Buffer(torch.tensor([0.2471, 0.2435, 0.2616]).view(3, 1, 1), persistent=False)
        self.conv1 = nn.Conv2d(3, 8, 3, stride=2, padding=1)
        self.layer1 = nn.Sequential(Block(8, 16, 2), Block(16, 16, 1))
        self.linear1, self.linear2 = nn.Linear(16 * 8 * 8, 100), nn.Linear(100, 10)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layer1(self.conv1((images - self.mean) / self.std).relu())
        return self.linear2(self.linear1(features.flatten(1)).relu())


def build() -> nn.Module:
    model = ResNet2b()
    model.load_state_dict(
        load_file(Path(os.environ["NCAT_TEST_DATA"], "resnet2b/weights.safetensors"))
    )
    return model
