"""The files and overrides that make up a recipe, each as a layer over those before it."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.config.components import anchored_reference
from pipeline.config.documents import (
    documents_in,
    find_document,
    flatten,
    map_text,
    merge,
    parse_override,
    read_document,
)
from pipeline.config.names import anchored
from pipeline.config.radii import plain_norm
from pipeline.errors import InputError

# A recipe that extends nothing takes what it leaves out from this one.
DEFAULT_RECIPE = "cifar10-ncat"
_SHIPPED = Path(__file__).resolve().with_name("shipped")


class Layer(NamedTuple):
    """One file, the overrides, or a component's defaults."""

    source: Path | str
    settings: dict[str, Any]

    @property
    def is_shipped(self) -> bool:
        return isinstance(self.source, Path) and self.source.parent == _SHIPPED


def shipped_recipes() -> dict[str, Path]:
    return documents_in(_SHIPPED)


def given_layers(name: str | Path, overrides: Iterable[str]) -> list[Layer]:
    """The base comes first, and the overrides last."""
    typed = functools.reduce(merge, map(parse_override, overrides), dict[str, Any]())
    return [*_files(name), Layer("override", _with_anchored_paths(typed, Path()))]


def _files(name: str | Path) -> list[Layer]:
    """The recipe's file and those that it extends, each with its settings, the base first."""
    layers: dict[Path, dict[str, Any]] = {}
    path, base = _find(str(name), Path()), _find(DEFAULT_RECIPE, Path())
    while base not in layers:
        if path in layers:
            circle = " extends ".join(step.name for step in [*layers, path])
            raise InputError(f"{path} extends itself ({circle}). Remove one `extends`.")
        layers[path] = _with_anchored_paths(read_document(path), path.parent)
        _check_each_norm_once(layers[path].get("threats"), path)
        path = _find(str(layers[path].pop("extends", None) or DEFAULT_RECIPE), path.parent)
    return [Layer(*each) for each in reversed(layers.items())]


def _check_each_norm_once(threats: object, path: Path) -> None:
    spellings: dict[str, str] = {}
    for name in threats if isinstance(threats, dict) else ():
        if (first := spellings.setdefault(plain_norm(name), name)) != name:
            raise InputError(f"{path}: `{first}` is set twice, also as `{name}`. Keep one.")


def _with_anchored_paths(layer: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Relative paths start from `folder`: that of the file, or for an override the working one."""
    layer = map_text(layer, lambda text: _anchored_references(text, folder))
    for section, key in (("model", "name"), ("model", "weights"), ("data", "extra")):
        value = flatten(layer).get(f"{section}.{key}")
        if isinstance(value, str) and (key != "name" or value.startswith("hf:")):
            layer = merge(layer, {section: {key: anchored(value, folder)}})
    return layer


def _anchored_references(text: str, folder: Path) -> str:
    """Also in a list that is written with commas, unless a comma is part of a file's name."""
    if ".py:" not in text:
        return text
    parts = [text] if (folder / text.rpartition(":")[0]).is_file() else text.split(",")
    return ",".join(anchored_reference(part, folder) for part in parts)


def _find(name: str, folder: Path) -> Path:
    return find_document(name, shipped_recipes(), "recipe", folder)
