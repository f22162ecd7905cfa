"""How users name a network, or a file of weights."""

import re
from pathlib import Path

from pipeline.config.components import anchored_reference, file_reference, is_reference
from pipeline.config.documents import suggest
from pipeline.errors import InputError

# models/architectures.py has the function that builds each.
MODELS = ("resnet18", "preact-resnet18", "small", "lenet")
ACTIVATIONS = {"relu": "ReLU", "silu": "SiLU", "gelu": "GELU", "elu": "ELU", "softplus": "Softplus"}
PRETRAINED = "pretrained"

_LIBRARY = re.compile(r"(timm|torchvision):[\w.-]+|hf:.+")
_SIZED = re.compile(r"wrn-\d{1,3}-[1-9]\d?|mirror-\d{1,2}-[1-9]\d{0,3}")


def library_model(name: str) -> tuple[str, str] | None:
    """The library and its own name for the model: `("timm", "resnet18")` for `timm:resnet18`."""
    library, _, model = name.partition(":")
    return (library, model) if _LIBRARY.fullmatch(name) else None


def family_and_size(name: str) -> tuple[str, int, int] | None:
    """The family, the depth and the width in `wrn-28-10` or `mirror-2-64`."""
    if not _SIZED.fullmatch(name):
        return None
    family, depth, width = name.split("-")
    return family, int(depth), int(width)


def is_built_in(name: str) -> bool:
    return name in MODELS or bool(family_and_size(name))


def is_factory(name: str) -> bool:
    """Whether the name is of a user's class or function, as `FILE.py:Name` or `module:Name`."""
    if name.endswith(".py"):
        raise InputError(f"name the class or function that builds the model, as in {name}:build.")
    return is_reference(name) and not library_model(name)


def architecture(name: str) -> str:
    """A recipe's `model.name`, checked."""
    match family_and_size(name):
        case "wrn", depth, _ if depth < 10 or depth % 6 != 4:
            raise InputError("a WideResNet's depth is 10, 16, 22, 28 and so on.")
        case "mirror", _, width if width % 4:
            raise InputError("a mirror network's width is a multiple of 4, as in mirror-2-64.")
    if not (name == "auto" or is_built_in(name) or library_model(name) or is_factory(name)):
        forms = ["wrn-28-10", "mirror-2-64", "torchvision:resnet50", "timm:NAME", "hf:NAME"]
        choices = [*MODELS, *forms, "FILE.py:Name", "module:Name"]
        raise InputError(f"unknown name. {suggest(name, choices)}")
    return name


def anchored(name: str, folder: Path) -> str:
    """The name with its path, if it has one, made absolute, as a job may run in another folder."""
    if source := library_model(name):
        local = folder / Path(source[1]).expanduser()
        return f"hf:{local.resolve()}" if source[0] == "hf" and local.is_dir() else name
    path = folder / Path(name).expanduser()
    if name in (PRETRAINED, "self", "alexnet") or (is_built_in(name) and not path.exists()):
        return name
    # `best.pt:ema` has the form of `module:Name`, but it names an entry in a checkpoint.
    is_path = path.exists() or (folder / name.rpartition(":")[0]).is_file()
    if file_reference(name) or (is_factory(name) and not is_path):
        return anchored_reference(name, folder)
    return str(path.resolve())
