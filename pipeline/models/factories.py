"""A user's own function that builds a model. It is code, so it runs only if the user named it."""

import hashlib
import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torch import nn

from pipeline.artifacts.files import cache_folder
from pipeline.config.names import anchored, factory_parts
from pipeline.errors import InputError

VARIABLE = "NCAT_FACTORY"


def remember(name: str) -> None:
    """Note that this user named the factory, so that their runs of it open without ado."""
    if factory_parts(name):
        with suppress(OSError):  # A compute node's home may be read-only.
            _note(name).touch()


def permitted(name: str) -> str:
    """The factory to run for stored weights, which may come from anyone and name any file."""
    if not factory_parts(name):
        return name
    if given := os.environ.get(VARIABLE):
        if not factory_parts(given):
            raise InputError(f"{VARIABLE} is {given}. It should be FILE.py:FACTORY.")
        return anchored(given, Path())
    with suppress(OSError):
        if _note(name).exists():
            return name
    raise InputError(
        f"These weights are for the factory {name}, which is code that you have not trained with "
        f"here. If you trust it, name your copy: {VARIABLE}=FILE.py:FACTORY."
    )


def call_factory(path: Path, function: str, classes: int | None = None) -> nn.Module:
    """It is given the number of classes if it has a parameter for that."""
    if not path.is_file():
        raise InputError(f"There is no file {path}, which should define `{function}`.")
    # As when the file is run as a script, it can import its neighbours.
    sys.path.insert(0, str(path.parent))
    try:
        factory = runpy.run_path(str(path), run_name=path.stem).get(function)
        model = factory(**_arguments(factory, classes)) if factory else None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{path}:{function} failed{place}: {error!r}.") from error
    if not factory:
        raise InputError(f"{path} defines no `{function}`. Name a function in it.")
    if not isinstance(model, nn.Module):
        raise InputError(
            f"{path}:{function} returned {type(model).__name__}, not a torch.nn.Module."
        )
    return model


def _arguments(factory: Callable[..., object], classes: int | None) -> dict[str, int]:
    """A parameter with "classes" in its name, or else one that has no default."""
    parameters = [
        each
        for each in inspect.signature(factory).parameters.values()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    names = [each.name for each in parameters if "classes" in each.name]
    names += [each.name for each in parameters if each.default is each.empty]
    return {names[0]: classes} if names and classes else {}


def _note(name: str) -> Path:
    return cache_folder("factories") / hashlib.sha256(os.fsencode(name)).hexdigest()
