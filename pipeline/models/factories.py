"""A user's own class or function that builds a network."""

import copy
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pipeline.config.components import failures_explained, load_reference
from pipeline.errors import InputError

_CLASSES = re.compile(r"classes|^n(um)?_?(cls|class)$")
_LAYER = re.compile(r"(?P<torch>(?:torch\.)?nn[.:])?:?(?P<name>\w+)")


def call_factory(
    name: str,
    arguments: Mapping[str, Any],
    classes: int | None,
    channels: int,
    keep_default_classes: bool = False,
) -> nn.Module:
    """Build the network. It is given the numbers of classes and channels if it can take them."""
    with nullcontext() if torch.cuda.is_available() else _CudaAsCpu():
        factory = load_reference(name)
        if isinstance(factory, nn.Module):
            network = copy.deepcopy(factory)
        elif callable(factory):
            keywords = _sizes(factory, classes, channels, keep_default_classes)
            keywords |= as_keywords(arguments, sys.modules.get(factory.__module__))
            _check_keywords(name, factory, keywords)
            with failures_explained(name):
                network = factory(**keywords)
        else:
            network = factory
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} gives a {type(network).__name__}, not a torch.nn.Module.")
    _make_movable(network)
    return network


def as_keywords(arguments: Mapping[str, Any], home: object = None) -> dict[str, Any]:
    """The arguments as a network takes them, with layer classes in place of their names.

    `nn.SiLU` is one of torch's layers, and `:Block` is one in `home`, the network's own module.
    Nothing but a layer can be named, because the arguments may come from a stored file.
    """

    def value_of(key: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(value) > 1 and value[0] == value[-1] in "'\"":
            return value[1:-1]
        if not ((match := _LAYER.fullmatch(value)) and match["name"] != value):
            return value
        layer = getattr(nn if match["torch"] else home, match["name"], None)
        if not (isinstance(layer, type) and issubclass(layer, nn.Module)):
            raise InputError(
                f"{key}={value} names no layer class. Write nn.Name for one of torch's, or :Name "
                "for one in the network's own file."
            )
        return layer

    return {key: value_of(key, value) for key, value in arguments.items()}


def _sizes(
    factory: Callable[..., object], classes: int | None, channels: int, keep_default_classes: bool
) -> dict[str, Any]:
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    required = [name for name, default in defaults.items() if default is inspect.Parameter.empty]
    # With any other default, a parameter such as `channels=64` is the network's width.
    sizes = {
        name: channels
        for name, default in defaults.items()
        if "chan" in name and (name in required or default == 3)
    }
    unexplained = [name for name in required if name not in sizes]
    names = list(filter(_CLASSES.search, defaults)) or (
        unexplained if len(unexplained) == 1 else []
    )
    if classes and names and (names[0] in required or not keep_default_classes):
        sizes[names[0]] = classes
    return sizes


def _check_keywords(name: str, factory: Callable[..., object], keywords: Mapping[str, Any]) -> None:
    signature = inspect.signature(factory)
    try:
        signature.bind(**keywords)
    except TypeError as error:
        raise InputError(
            f"{name} takes ({', '.join(signature.parameters)}): {error}. Give each argument as "
            "--model-arg KEY=VALUE, or in a recipe as model.args.KEY=VALUE."
        ) from None


def _make_movable(network: nn.Module) -> None:
    """Let `to(device)` decide where all of the network runs, whatever its author had in mind."""
    for layer in network.modules():
        if isinstance(layer, nn.DataParallel):
            layer.device_ids = []
        for name, value in list(vars(layer).items()):
            if isinstance(value, Tensor):
                delattr(layer, name)
                layer.register_buffer(name, value, persistent=False)


class _CudaAsCpu(TorchFunctionMode):
    """On a machine with no GPU, keeps on the CPU what a factory sends to one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def on_cpu(value: Any) -> Any:
            is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
            return torch.device("cpu") if is_cuda else value

        if func is Tensor.cuda:
            return args[0]
        return func(
            *map(on_cpu, args), **{key: on_cpu(value) for key, value in (kwargs or {}).items()}
        )
