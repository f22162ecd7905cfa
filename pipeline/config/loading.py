"""From a recipe's name or file, and overrides, to a checked recipe."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline.config.documents import (
    check,
    documents_in,
    find_document,
    merge,
    parse_override,
    read_document,
)
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError

# A recipe that extends nothing takes what it leaves out from this one.
DEFAULT_RECIPE = "cifar10-ncat"


def shipped_recipes() -> dict[str, Path]:
    return documents_in(Path(__file__).with_name("recipes"))


def load_recipe(name: str | Path, overrides: Iterable[str] = ()) -> Recipe:
    document: dict[str, Any] = {}
    for _, layer in recipe_layers(name):
        document = merge(document, layer)
    for override in overrides:
        document = merge(document, parse_override(override))
    return check(Recipe, document, f"Recipe {name}")


def recipe_layers(name: str | Path) -> list[tuple[Path, dict[str, Any]]]:
    """The recipe's file and those that it extends, each with its settings, the base first."""
    layers: dict[Path, dict[str, Any]] = {}
    path, base = _find(str(name), Path()), _find(DEFAULT_RECIPE, Path())
    while base not in layers:
        if path in layers:
            circle = " extends ".join(step.name for step in [*layers, path])
            raise InputError(f"{path} extends itself ({circle}). Remove one `extends`.")
        layers[path] = read_document(path)
        path = _find(str(layers[path].pop("extends", None) or DEFAULT_RECIPE), path.parent)
    return list(reversed(layers.items()))


def _find(name: str, folder: Path) -> Path:
    return find_document(name, shipped_recipes(), "recipe", folder)
