"""A network with its normalisation inside: images in [0, 1] in, logits out."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor, nn

from pipeline.artifacts.files import Record
from pipeline.config.model import ModelSettings
from pipeline.config.names import (
    ACTIVATIONS,
    factory_parts,
    library_model,
)
from pipeline.errors import InputError
from pipeline.models.architectures import build_network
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
        settings, channels = blueprint.model, blueprint.image_shape[0]
        if channels == 1 and library_model(settings.name):
            channels = 3  # Normalising repeats the grey channel, as these networks take colour.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(Randomness(seed).fork("weights").key)
            network = build_network(settings.name, blueprint.classes, channels)
        if settings.activation:
            _set_activation(network, settings.activation, settings.name)
        # A user's network may `view` its features, which this layout would break.
        if not factory_parts(settings.name):
            network.to(memory_format=torch.channels_last)
        mean = per_channel(settings.mean, channels, "model.mean")
        super().__init__(network, mean, per_channel(settings.std, channels, "model.std"))
        self.blueprint = blueprint


def are_probabilities(outputs: Tensor) -> bool:
    return bool(outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 1e-4)


def per_channel(values: Sequence[float], channels: int, key: str) -> list[float]:
    """One value serves every channel, and a grey image takes the average of three colours'."""
    if len(values) == channels:
        return list(values)
    if len(values) == 1 or (len(values), channels) == (3, 1):
        return [fmean(values)] * channels
    raise InputError(
        f"{key} has {len(values)} values, but the images have {channels} channel(s). "
        "Give one value for each channel, or one for all."
    )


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
