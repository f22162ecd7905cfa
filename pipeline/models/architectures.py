"""From a network's name to the network, with random weights."""

from collections.abc import Callable

from torch import nn

from pipeline.config.names import factory_parts, library_model, wide_resnet_size
from pipeline.models.factories import call_factory
from pipeline.models.libraries import untrained
from pipeline.models.resnet import preact_resnet18, resnet18, small_resnet, wide_resnet

# Each takes the numbers of classes and of channels. config/names.py lists the same names, so that
# a recipe can be checked without importing torch.
ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "resnet18": resnet18,
    "preact-resnet18": preact_resnet18,
    "small": small_resnet,
}


def build_network(name: str, classes: int, channels: int) -> nn.Module:
    if size := wide_resnet_size(name):
        return wide_resnet(classes, *size, channels)
    if source := library_model(name):
        return untrained(*source, classes)
    if factory := factory_parts(name):
        return call_factory(*factory, classes)
    return ARCHITECTURES[name](classes, channels)
