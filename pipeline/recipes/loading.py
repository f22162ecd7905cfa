"""From a recipe's name or file, and overrides, to a checked recipe."""

import functools
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import create_model

from pipeline.config.documents import (
    check,
    flatten,
    merge,
)
from pipeline.config.model import network_defaults
from pipeline.config.names import anchored
from pipeline.config.recipe import MethodSection, Recipe
from pipeline.errors import InputError
from pipeline.methods import METHODS
from pipeline.methods.base import PATH, Method
from pipeline.methods.contract import check_class
from pipeline.methods.settings import (
    inherited_keys,
    marked_keys,
    settings_with_effect,
    without_effect,
)
from pipeline.recipes.checks import OPTIMIZER_DEFAULTS, check_components, training_cost
from pipeline.recipes.layers import Layer, given_layers

log = logging.getLogger(__name__)

# Version 0.1.0 saved every method's settings in each recipe. No one types all of these together.
_SAVED_BY_FIRST_VERSION = {"weight", "group_size", "random_start", "l1_steps", "distance", "bound"}


def load_recipe(name: str | Path, overrides: Iterable[str] = ()) -> Recipe:
    """The recipe, checked against every component that it names. A user's own files are run."""
    layers = recipe_layers(name, overrides)
    document = functools.reduce(merge, (layer.settings for layer in layers))
    kind = METHODS.find(_last_change(layers, "method.name")[0])
    section = create_model("MethodSettings", __base__=kind.Settings, name=(str, ...))
    typed = create_model("Recipe", __base__=Recipe, method=(section, ...))
    checked = check(typed, document, f"Recipe {name}")
    method = kind(kind.Settings.model_validate(checked.method.model_dump(exclude={"name"})))
    plain = MethodSection(
        name=METHODS.spelled(checked.method.name),
        cost=training_cost(method, checked.train),
        **method.settings.model_dump(mode="json", include=set(kind.setting_names())),
    )
    sections: dict[str, Any] = vars(checked) | {"method": plain}
    try:
        return check_components(Recipe.model_construct(**sections), method)
    except ValueError as error:
        raise InputError(f"Recipe {name}: {error}") from None


def recipe_layers(name: str | Path, overrides: Iterable[str]) -> list[Layer]:
    """All that makes up a recipe, the base first.

    A change of method, network or optimiser brings that one's defaults. They replace the values
    from before the change, and give way to those that come with it or after it.
    """
    layers = given_layers(name, overrides)
    method, changed_at = _last_change(layers, "method.name")
    kind = METHODS.find(method)
    check_class(kind)
    layers = [
        _for_method(layer, method, kind, is_earlier=place < changed_at)
        for place, layer in enumerate(layers)
    ]
    if changed_at:
        layers.insert(changed_at, Layer(f"default of {method}", _defaults_of(kind)))
    network, changed_at = _last_change(layers, "model.name")
    if defaults := network_defaults(network):
        layers.insert(changed_at, Layer("default of your own network", defaults))
    optimizer, changed_at = _last_change(layers, "train.optimizer")
    defaults = OPTIMIZER_DEFAULTS.get(optimizer.lower(), {})
    earlier = _last_change(layers[: changed_at or 1], "train.optimizer")[0]
    if defaults and defaults != OPTIMIZER_DEFAULTS.get(earlier.lower()):
        layers.insert(changed_at, Layer(f"default of {optimizer}", {"train": defaults}))
    return layers


def _last_change(layers: list[Layer], key: str) -> tuple[str, int]:
    """The component that `key` names in the end, and the place of the layer that changed to it."""
    name, changed_at = "", 0
    for place, layer in enumerate(layers):
        given = flatten(layer.settings).get(key)
        if isinstance(given, str) and given.lower() != name.lower():
            name, changed_at = given, place
    return name, changed_at


def _defaults_of(kind: type[Method]) -> dict[str, Any]:
    fields, inherited = kind.Settings.model_fields, inherited_keys(kind)
    own = {
        key: fields[key].get_default(call_default_factory=True)
        for key in kind.setting_names()
        if key not in inherited and not fields[key].is_required()
    }
    return merge({"method": own}, kind.recipe_defaults)


def _for_method(layer: Layer, method: str, kind: type[Method], is_earlier: bool) -> Layer:
    """The layer with only the method settings that the chosen method takes from it."""
    given = layer.settings.get("method")
    if not isinstance(given, dict):
        return layer
    if is_earlier:
        kept = {"name", *inherited_keys(kind)} & {"name", *kind.setting_names()}
        given = {key: value for key, value in given.items() if key in kept}
    elif layer.is_shipped or given.keys() >= _SAVED_BY_FIRST_VERSION:
        idle = without_effect(method, given)
        if idle and not layer.is_shipped:
            log.warning(f"{layer.source} sets method.{idle[0]}, which has no effect on {method}.")
        given = {key: value for key, value in given.items() if key not in idle}
    given = settings_with_effect(method, given)
    folder = layer.source.parent if isinstance(layer.source, Path) else Path()
    for key in marked_keys(kind, PATH):
        if isinstance(given.get(key), str):
            given[key] = anchored(given[key], folder)
    return layer._replace(settings=layer.settings | {"method": given})
