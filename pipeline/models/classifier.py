"""A network with its normalisation inside: images in [0, 1] in, logits out."""

from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from pipeline.artifacts.files import Record
from pipeline.config.catalog import MODELS
from pipeline.config.recipe import ModelSettings
from pipeline.runtime.randomness import Randomness


class Blueprint(Record):
    """All that is needed to build a model, apart from its weights."""

    model: ModelSettings
    classes: int
    image_shape: tuple[int, int, int]


class Classifier(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, blueprint: Blueprint, seed: int = 0) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.register_buffer("mean", torch.tensor(blueprint.model.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(blueprint.model.std).view(-1, 1, 1))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(Randomness(seed).fork("weights").key)
            self.network = resolve_name(MODELS[blueprint.model.name])(blueprint.classes)
        self.network.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images - self.mean) / self.std)
