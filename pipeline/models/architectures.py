"""From a network's name to the network, with random weights."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from pipeline.config.components import failures_explained
from pipeline.config.names import family_and_size, is_factory, library_model
from pipeline.models.factories import as_keywords, call_factory
from pipeline.models.lenet import lenet
from pipeline.models.libraries import untrained
from pipeline.models.mirror import mirror_network
from pipeline.models.resnet import preact_resnet18, resnet18, small_resnet, wide_resnet

# Each takes the numbers of classes and of channels. config/names.py lists the same names, so that
# a recipe can be checked without importing torch.
ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "resnet18": resnet18,
    "preact-resnet18": preact_resnet18,
    "small": small_resnet,
    "lenet": lenet,
}
# These take a depth and a width between the two.
FAMILIES: dict[str, Callable[..., nn.Module]] = {"wrn": wide_resnet, "mirror": mirror_network}


def build_network(
    name: str, arguments: Mapping[str, Any], classes: int, channels: int
) -> nn.Module:
    """`channels` is what `input_channels` gives for the images."""
    if is_factory(name):
        return call_factory(name, arguments, classes, channels)
    keywords = as_keywords(arguments)
    if source := library_model(name):
        return untrained(*source, classes, keywords)
    with failures_explained(name):
        if sized := family_and_size(name):
            family, depth, width = sized
            return FAMILIES[family](classes, depth, width, channels, **keywords)
        return ARCHITECTURES[name](classes, channels, **keywords)


def input_channels(name: str, image_channels: int) -> int:
    """The libraries' networks take colour, so normalising repeats a grey channel for them."""
    return 3 if image_channels == 1 and library_model(name) else image_channels
