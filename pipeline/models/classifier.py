"""A network with its normalisation inside: images in [0, 1] in, logits out."""

from collections.abc import Sequence
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from pipeline.artifacts.files import Record
from pipeline.config.model import ModelSettings
from pipeline.config.names import (
    ACTIVATIONS,
    MODELS,
    factory_parts,
    library_model,
    wide_resnet_size,
)
from pipeline.errors import InputError
from pipeline.models.factories import call_factory
from pipeline.models.libraries import untrained
from pipeline.models.resnet import wide_resnet
from pipeline.runtime.randomness import Randomness


class Blueprint(Record):
    """All that is needed to build a model, apart from its weights."""

    model: ModelSettings
    classes: int
    image_shape: tuple[int, int, int]


class Normalised(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images - self.mean) / self.std)


class Classifier(Normalised):
    def __init__(self, blueprint: Blueprint, seed: int = 0) -> None:
        settings = blueprint.model
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(Randomness(seed).fork("weights").key)
            network = _build(settings.name, blueprint.classes)
        if settings.activation:
            _set_activation(network, settings.activation, settings.name)
        # A user's network may `view` its features, which this layout would break.
        if not factory_parts(settings.name):
            network.to(memory_format=torch.channels_last)
        super().__init__(network, settings.mean, settings.std)
        self.blueprint = blueprint


def are_probabilities(outputs: Tensor) -> bool:
    return bool(outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 1e-4)


def _build(name: str, classes: int) -> nn.Module:
    if size := wide_resnet_size(name):
        return wide_resnet(classes, *size)
    if source := library_model(name):
        return untrained(*source, classes)
    if factory := factory_parts(name):
        return call_factory(*factory, classes)
    return resolve_name(MODELS[name])(classes)


def _set_activation(network: nn.Module, activation: str, name: str) -> None:
    kinds = {key: getattr(nn, kind) for key, kind in ACTIVATIONS.items()}
    places = [
        place
        for place, layer in network.named_modules(remove_duplicate=False)
        if isinstance(layer, tuple(kinds.values()))
    ]
    if not places:
        raise InputError(
            f"{name} has no {' or '.join(ACTIVATIONS.values())} layer to replace. "
            "Set model.activation=null."
        )
    for place in places:
        network.set_submodule(place, kinds[activation]())
