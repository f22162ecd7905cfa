"""Stored files can come from anyone, so the code that they name runs only if the user named it."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.artifacts.files import cache_folder
from pipeline.config.components import anchored_reference, is_reference
from pipeline.config.model import ModelSettings
from pipeline.config.names import is_factory
from pipeline.errors import InputError

VARIABLE = "NCAT_FACTORY"


def remember(name: str, arguments: Mapping[str, Any] | None = None) -> None:
    """Note that this user named the code, so that their own runs of it open without a question."""
    if is_reference(name):
        with suppress(OSError):  # A compute node's home may be read-only.
            _note(name, arguments).touch()


def is_remembered(name: str, arguments: Mapping[str, Any] | None = None) -> bool:
    with suppress(OSError):
        return _note(name, arguments).exists()
    return False


def permitted(settings: ModelSettings) -> ModelSettings:
    """Stored settings, with a factory that the user has agreed to run."""
    if not is_factory(settings.name):
        return settings
    if given := os.environ.get(VARIABLE):
        if not is_reference(given):
            raise InputError(f"{VARIABLE} is {given}. It should be FILE.py:Name or module:Name.")
        return settings.model_copy(update={"name": anchored_reference(given, Path())})
    if is_remembered(settings.name, settings.args):
        return settings
    arguments = f" with the arguments {settings.args}" if settings.args else ""
    raise InputError(
        f"These weights are for the factory {settings.name}{arguments}, which is code that you "
        f"have not trained with here. If you trust it, name your copy: {VARIABLE}=FILE.py:Name."
    )


def _note(name: str, arguments: Mapping[str, Any] | None) -> Path:
    # The arguments count too: they can tell a function such as torch.hub.load what to run.
    call = name + (json.dumps(arguments, sort_keys=True) if arguments else "")
    return cache_folder("factories") / hashlib.sha256(os.fsencode(call)).hexdigest()
