"""A network with its normalisation inside, so that it takes images in [0, 1] and returns logits."""

import itertools
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.artifacts.files import Record
from pipeline.artifacts.seen import SeenImages
from pipeline.config.model import NORMALIZATIONS, ModelSettings, Normalization
from pipeline.config.names import ACTIVATIONS, is_factory
from pipeline.errors import InputError
from pipeline.models.architectures import build_network, input_channels
from pipeline.runtime.randomness import Randomness


class Blueprint(Record):
    """All that is needed to build a model, apart from its weights."""

    model: ModelSettings
    classes: int
    image_shape: tuple[int, int, int]


class Normalised(nn.Module):
    """Normalises images for a network that takes so many channels, and returns its plain logits."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, normalization: Normalization | None, channels: int = 3
    ) -> None:
        super().__init__()
        self.network = network
        self.set_normalization(normalization or NORMALIZATIONS["none"], channels)

    def set_normalization(self, normalization: Normalization, channels: int) -> None:
        for name, values in normalization._asdict().items():
            values = torch.tensor(_per_channel(values, channels, name), dtype=torch.float32)
            self.register_buffer(name, values.view(-1, 1, 1).to(device_of(self)))

    def forward(self, images: Tensor) -> Tensor:
        return logits_of(self.network((images - self.mean) / self.std))


class Classifier(Normalised):
    """The model that a recipe describes, with weights drawn from the seed."""

    def __init__(self, blueprint: Blueprint, seed: int = 0) -> None:
        settings = blueprint.model
        channels = input_channels(settings.name, blueprint.image_shape[0])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(Randomness(seed).fork("weights").key)
            network = build_network(settings.name, settings.args, blueprint.classes, channels)
        if settings.activation:
            _set_activation(network, settings.activation, settings.name)
        # A user's network may `view` its features, which this layout would break.
        if not is_factory(settings.name):
            network.to(memory_format=torch.channels_last)
        super().__init__(network, settings.normalization, channels)
        self.blueprint = blueprint
        self.seen: SeenImages | None = None  # for stored weights, the images that they have seen


class _PlainLogits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return logits_of(self.network(images))


def with_plain_logits(network: nn.Module) -> nn.Module:
    return _PlainLogits(network)


def logits_of(output: Any) -> Any:
    """The logits in an output that holds more, as transformers' outputs do."""
    if isinstance(output, Mapping):
        return output.get("logits", output)
    return getattr(output, "logits", output)


def device_of(model: nn.Module) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), torch.get_default_device())


def are_probabilities(outputs: Tensor) -> bool:
    return bool(outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 1e-4)


def _per_channel(values: Sequence[float], channels: int, name: str) -> list[float]:
    """One value serves every channel, and a grey image takes the average of three colours'."""
    if len(values) == channels:
        return list(values)
    if len(values) == 1 or (len(values), channels) == (3, 1):
        return [fmean(values)] * channels
    raise InputError(
        f"The normalisation's {name} has {len(values)} values, but the images have {channels} "
        f"channel(s). Give model.{name} or --normalize one value for each channel, or one for all."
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
