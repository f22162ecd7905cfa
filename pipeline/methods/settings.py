"""Which settings a method takes, and what happens to those that belong to other methods."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from pipeline.errors import InputError
from pipeline.methods import METHODS
from pipeline.methods.base import INHERITED, Method


def marked_keys(kind: type[Method], mark: str) -> list[str]:
    """The settings whose type carries the mark, as `Inherited` and `FileName` do."""
    return [key for key, field in kind.Settings.model_fields.items() if mark in field.metadata]


def inherited_keys(kind: type[Method]) -> list[str]:
    """The settings that keep the recipe's values when the recipe changes to this method.

    A user's method keeps all that it does not declare itself, so that it differs from the recipe's
    own method only where its author says so.
    """
    if kind in METHODS.built_in.values():
        return marked_keys(kind, INHERITED)
    theirs = [each for each in kind.Settings.__mro__ if not each.__module__.startswith("pipeline.")]
    declared = {key for each in theirs for key in inspect.get_annotations(each)}
    return [key for key in kind.Settings.model_fields if key not in declared]


def without_effect(name: str, given: Mapping[str, Any]) -> list[str]:
    """The given settings that only other methods use, unless they are at their defaults."""
    own = METHODS.find(name).setting_names()
    return [
        key
        for key in given
        if key not in own and _users(key) and not _is_default(name, key, given[key])
    ]


def settings_with_effect(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` without the settings of other methods. One that is not at its default is refused."""
    for key in without_effect(name, given):
        raise InputError(
            f"method.{key}={given[key]} has no effect on {name}. Leave it out, or choose a method "
            f"that has it: {', '.join(_users(key))}."
        )
    own = METHODS.find(name).setting_names()
    return {key: value for key, value in given.items() if key in own or not _users(key)}


def _users(key: str) -> list[str]:
    return [name for name, kind in METHODS.built_in.items() if key in kind.setting_names()]


def _is_default(name: str, key: str, value: Any) -> bool:
    """By the method's own settings, or by those of the first built-in method that uses the key."""
    for settings in (METHODS.find(name).Settings, METHODS.built_in[_users(key)[0]].Settings):
        with suppress(ValidationError):
            if settings.model_validate({key: value}) == settings():
                return True
    return False
