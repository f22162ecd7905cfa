"""Recipes as text, with the comments that say where each value comes from."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from pipeline.config.documents import flatten
from pipeline.config.values import format_radius, parse_number
from pipeline.recipes.layers import shipped_recipes
from pipeline.recipes.loading import load_recipe, recipe_layers


def recipe_summaries() -> dict[str, str]:
    """Each shipped recipe's first line."""
    return {
        name: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for name, path in shipped_recipes().items()
    }


def recipe_in_full(name: str, overrides: Sequence[str]) -> str:
    """Every key, as YAML that loads to the same recipe."""
    settings = load_recipe(name, overrides).in_full()
    notes: dict[str, str] = {}
    for layer in recipe_layers(name, overrides):
        if layer.is_shipped:
            notes |= _comments(Path(layer.source))
        else:
            notes |= dict.fromkeys(flatten(layer.settings), Path(layer.source).name)
    return "".join(_lines(settings, notes, ""))


def _comments(path: Path) -> dict[str, str]:
    comments, section = {}, ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if match := re.fullmatch(r"(\w+):", line):
            section = f"{match[1]}."
        elif match := re.fullmatch(r"( *)(\w+): .*? # (.*)", line):
            comments[(section if match[1] else "") + match[2]] = match[3]
    return comments


def _lines(settings: dict[str, Any], notes: dict[str, str], section: str) -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict) and not section:
            yield f"{key}:\n"
            yield from _lines(value, notes, f"{key}.")
            continue
        text = yaml.safe_dump({key: value}, default_flow_style=True, width=10_000).strip()[1:-1]
        if isinstance(value, float) and parse_number(format_radius(value)) == value:
            text = f"{text.rpartition(': ')[0]}: {format_radius(value)}"
        # A mapping's entries may come from several layers. The last of them is named.
        note = [note for place, note in notes.items() if f"{place}.".startswith(f"{section}{key}.")]
        line = f"{'  ' if section else ''}{text}"
        yield f"{line:<33} # {' '.join((note or ['ours: the default'])[-1].split())}\n"
