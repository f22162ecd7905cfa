"""From a recipe's name or file, and overrides, to a checked recipe."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.config.catalog import METHODS
from pipeline.config.documents import (
    check,
    documents_in,
    find_document,
    flatten,
    merge,
    parse_override,
    read_document,
)
from pipeline.config.names import anchored
from pipeline.config.radii import plain_norm
from pipeline.config.recipe import PATH_KEYS, Recipe
from pipeline.errors import InputError

# A recipe that extends nothing takes what it leaves out from this one.
DEFAULT_RECIPE = "cifar10-ncat"

Layer = tuple[Path | str, dict[str, Any]]


def shipped_recipes() -> dict[str, Path]:
    return documents_in(Path(__file__).with_name("shipped"))


def load_recipe(name: str | Path, overrides: Iterable[str] = ()) -> Recipe:
    document: dict[str, Any] = {}
    for _, layer in recipe_layers(name, overrides):
        document = merge(document, layer)
    return check(Recipe, document, f"Recipe {name}")


def recipe_layers(name: str | Path, overrides: Iterable[str]) -> Iterator[Layer]:
    """All that makes up a recipe, the base first, each with its file or else a word for its source.

    A change of method brings that method's defaults, under the settings that come with the change.
    """
    typed = functools.reduce(merge, map(parse_override, overrides), dict[str, Any]())
    layers: list[Layer] = [*_files(name), ("override", _with_anchored_paths(typed, Path()))]
    method = None
    for source, layer in layers:
        chosen = str(flatten(layer).get("method.name", method)).lower()
        if method not in (None, chosen) and chosen in METHODS:
            yield f"default of {chosen}", METHODS[chosen].defaults
        method = chosen
        yield source, layer


def _files(name: str | Path) -> list[tuple[Path, dict[str, Any]]]:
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
    return list(reversed(layers.items()))


def _check_each_norm_once(threats: object, path: Path) -> None:
    spellings: dict[str, str] = {}
    for name in threats if isinstance(threats, dict) else ():
        if (first := spellings.setdefault(plain_norm(name), name)) != name:
            raise InputError(f"{path}: `{first}` is set twice, also as `{name}`. Keep one.")


def _with_anchored_paths(layer: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A path in a file is from that file, and one in an override from the working folder."""
    flat = flatten(layer)
    for section, name in PATH_KEYS:
        value = flat.get(f"{section}.{name}")
        if isinstance(value, str) and (name != "name" or ".py:" in value):
            layer = merge(layer, {section: {name: anchored(value, folder)}})
    return layer


def _find(name: str, folder: Path) -> Path:
    return find_document(name, shipped_recipes(), "recipe", folder)
