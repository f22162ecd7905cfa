"""From `--sweep` options to one recipe for each run."""

import itertools
import math
import re
from collections.abc import Sequence

from pipeline.config.recipe import Recipe
from pipeline.errors import InputError
from pipeline.recipes.loading import load_recipe

MAX_RUNS = 256


def expand_sweep(recipe: str, overrides: Sequence[str], sweeps: Sequence[str]) -> dict[str, Recipe]:
    """A recipe for each combination of values, by its folder's name. With no sweep, that is ''."""
    axes: dict[str, list[str]] = {}
    for sweep in sweeps:
        key, _, text = (part.strip() for part in sweep.partition("="))
        # A comma inside brackets belongs to a list: method.threats=[linf],[linf,l1].
        values = [value.strip() for value in re.split(r",(?![^\[]*\])", text)]
        if not (key and all(values)):
            raise InputError(f"--sweep {sweep} should be KEY=VALUE,VALUE, as in seed=0,1,2.")
        if key in axes:
            raise InputError(f"{key} is swept twice. Give all its values in one --sweep.")
        axes[key] = [f"{key}={value}" for value in values]
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"The sweep has {count:,} runs, and the limit is {MAX_RUNS}. Split it up.")

    runs: dict[str, Recipe] = {}
    for choice in itertools.product(*axes.values()):
        settings = load_recipe(recipe, [*overrides, *choice])
        name = ",".join(re.sub(r"[^\w.=+-]+", "_", part).strip("_") for part in sorted(choice))
        if name in runs or settings in runs.values():
            raise InputError(f"The sweep has {' '.join(choice)} twice. Remove the repeated value.")
        runs[name] = settings
    return runs
