"""How users name a network, or a file of weights."""

import re
from pathlib import Path

from pipeline.config.documents import suggest
from pipeline.errors import InputError

# models/architectures.py has the function that builds each.
MODELS = ("resnet18", "preact-resnet18", "small")
ACTIVATIONS = {"relu": "ReLU", "silu": "SiLU", "gelu": "GELU", "elu": "ELU", "softplus": "Softplus"}


_LIBRARY = re.compile(r"(timm|torchvision):([\w.-]+)")
_WIDE = re.compile(r"wrn-(\d{1,3})-([1-9]\d?)")
PRETRAINED = "pretrained"


def library_model(name: str) -> tuple[str, str] | None:
    """`("timm", "resnet18")` for `timm:resnet18`."""
    match = _LIBRARY.fullmatch(name)
    return (match[1], match[2]) if match else None


def wide_resnet_size(name: str) -> tuple[int, int] | None:
    """The depth and the width in `wrn-28-10`."""
    match = _WIDE.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else None


def factory_parts(name: str) -> tuple[Path, str] | None:
    """The file and the function in `FILE.py:FACTORY`."""
    file, _, function = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"name the function that builds the model, as in {name}:build.")
    return (Path(file), function) if file.endswith(".py") else None


def architecture(name: str) -> str:
    """A recipe's `model.name`, checked."""
    if (size := wide_resnet_size(name)) and (size[0] < 10 or size[0] % 6 != 4):
        raise InputError("a WideResNet's depth is 10, 16, 22, 28 and so on.")
    if not (name in (*MODELS, "auto") or size or library_model(name) or factory_parts(name)):
        forms = ["wrn-28-10", "torchvision:resnet50", "timm:NAME", "FILE.py:FACTORY"]
        raise InputError(f"unknown name. {suggest(name, [*MODELS, *forms])}")
    return name


def anchored(name: str, folder: Path) -> str:
    """With its path, if it has one, made absolute: a job may run in another folder."""
    if name in (PRETRAINED, "self", "alexnet") or library_model(name):
        return name
    file, function = factory_parts(name) or (Path(name), None)
    path = (folder / file.expanduser()).resolve()
    return str(path) if function is None else f"{path}:{function}"
