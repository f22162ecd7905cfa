"""Reading a state dict from any repository's checkpoint, without running code from it."""

import logging
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from pipeline.errors import InputError

log = logging.getLogger(__name__)

_USUAL_ENTRIES = ("state_dict", "model_state_dict", "model", "net")
# torch cannot list what a file in its format from before 1.6 refers to.
_USUAL_OBJECTS = (
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
)


def read_state_dict(source: Path) -> dict[str, Tensor]:
    """The tensors in `FILE`, or in its entry `FILE:KEY`, under the names that they have there."""
    path, entry = source, ""
    if not source.exists() and ":" in source.name:
        name, _, entry = source.name.rpartition(":")
        path = source.with_name(name)
    if not path.is_file():
        raise InputError(f"There are no weights at {path}. Name a run, or a file of weights.")
    found = dict(_state_dicts(_load(path)))
    if not found:
        raise InputError(
            f"{path} holds no state dict. Save it with torch.save(model.state_dict(), FILE)."
        )
    if len(found) > 1:
        found.pop("", None)  # Tensors beside a state dict are such things as the best accuracy.
    usual = [key for key in _USUAL_ENTRIES if key in found]
    chosen = entry or next(iter(usual or (found if len(found) == 1 else ())), None)
    if chosen not in found:
        choices = " or ".join(f"{path}:{key}".removesuffix(":") for key in found)
        raise InputError(f"Say which of the weights in {path} you mean: {choices}.")
    if others := [key for key in found if key != chosen and not entry]:
        log.info(f"Taking `{chosen}` from {path.name}. For other weights, name {path}:{others[0]}.")
    return found[chosen]


def _state_dicts(value: Any, place: str = "") -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Each mapping from names to tensors, with the dotted keys that lead to it."""
    if isinstance(value, Mapping) and place.count(".") < 3:
        named = {key: item for key, item in value.items() if isinstance(key, str)}
        if tensors := {key: item.detach() for key, item in named.items() if torch.is_tensor(item)}:
            yield place, tensors
        for key, item in named.items():
            yield from _state_dicts(item, f"{place}.{key}" if place else key)


def _load(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        names: Any = _USUAL_OBJECTS
        if zipfile.is_zipfile(path):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: Any = [
            (_Dropped if name.startswith("numpy") else _AsDict, name) for name in names
        ]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # A damaged or hostile pickle can raise nearly anything.
        raise InputError(
            f"{path} is damaged, or holds more than tensors and settings. Save it with "
            "torch.save(model.state_dict(), FILE)."
        ) from None


class _AsDict:
    """Stands in for any class or function in a checkpoint, such as `argparse.Namespace`."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


class _Dropped:
    """Stands in for NumPy's classes, whose state a dictionary cannot take."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...
