"""The paper's tables and its first figure, as one recipe for each row."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.config.components import is_reference
from pipeline.config.documents import flatten, parse_override, suggest
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError
from pipeline.methods import METHODS
from pipeline.recipes.loading import load_recipe


@dataclass(frozen=True)
class Row:
    """One run of an experiment, described by how it differs from the experiment's recipe."""

    method: str
    overrides: Sequence[str] = ()
    curriculum: bool = False  # whether its radius ramps up for as long as the recipe's does
    fine_tunes: str | None = None  # the row whose weights it starts from
    budget_fraction: float = 1  # of the passes that the other rows get, where those are equal


_L1 = ["method.threats=l1"]
ROWS = {name: Row(name) for name in METHODS.built_in} | {
    "ncat-l1": Row("ncat", _L1),
    "ncat-plus": Row("ncat", ["method.weight=5"]),
    "ncat-avg": Row("ncat-avg", curriculum=True),
    "eat": Row("eat", ["train.epochs=3"], fine_tunes="pgd", budget_fraction=0.25),
    "rfgsm-l1": Row("rfgsm", _L1),
    "rfgsm-l1-curriculum": Row("rfgsm", _L1, curriculum=True),
    "nuat-l1": Row("nuat", _L1),
    "nuat-l1-curriculum": Row("nuat", _L1, curriculum=True),
}


@dataclass(frozen=True)
class Experiment:
    """A table or a figure: its rows, and the recipe that they share at each size."""

    rows: Sequence[str]
    full: Sequence[str]  # a recipe's name, and then its overrides
    small: Sequence[str]
    always: Sequence[str] = ()
    full_rows: Mapping[str, Sequence[str]] = field(default_factory=dict)
    equal_passes_when_small: bool = True
    ppgd: bool = False
    data: str = "cifar10"


_CIFAR = ("apgd", "ncat-l1", "sat", "avg", "max", "msd", "eat", "ncat")
_RESNET50 = ["model.name=torchvision:resnet50"]
EXPERIMENTS = {
    "table1": Experiment(
        (*_CIFAR, "ncat-plus", "trades", "ramp"), ["cifar10-ncat"], ["cifar10-small"]
    ),
    "table2": Experiment(
        _CIFAR, ["cifar10-wrn-ncat"], ["cifar10-small", "model.name=wrn-10-1", "train.epochs=6"]
    ),
    "table3": Experiment(
        ("pgd", "pat", "ncat-l1", "ncat"),
        ["imagenet100-ncat"],
        ["imagenet100-ncat", "model.name=small", "train.batch_size=64", "train.epochs=2"],
        full_rows={"pgd": _RESNET50, "pat": _RESNET50},
        ppgd=True,
        data="imagenet100",
    ),
    "figure1": Experiment(
        ("rfgsm-l1", "rfgsm-l1-curriculum", "nuat-l1", "nuat-l1-curriculum"),
        ["cifar10-ncat"],
        ["cifar10-small", "train.epochs=3", "data.validation_images=100"],
        always=["train.validate_every=1", "train.on_collapse=continue"],
        equal_passes_when_small=False,
    ),
}


def row_recipes(
    experiment: Experiment, names: str | None, small: bool, overrides: Sequence[str], out: Path
) -> tuple[Recipe, dict[str, Recipe]]:
    """The recipe that sets the budget, and each row's recipe by the name of its folder in `out`."""
    rows = _chosen_rows(names.split(",") if names else experiment.rows)
    for override in overrides:
        if not any(_applies(override, row.method) for row in rows.values()):
            raise InputError(f"No row's method has the setting in {override}. Remove or mend it.")
    recipe, *shared = [*(experiment.small if small else experiment.full), *experiment.always]

    def load(method: str, *own: str) -> Recipe:
        typed = [override for override in overrides if _applies(override, method)]
        return load_recipe(recipe, [*shared, f"method.name={json.dumps(method)}", *own, *typed])

    base, recipes = load(load_recipe(recipe).method.name), {}
    for name, row in rows.items():
        own = [*row.overrides, *(() if small else experiment.full_rows.get(name, ()))]
        if row.curriculum:
            own.append(f"method.radius_ramp={base.method.settings['radius_ramp']}")
        if row.fine_tunes:
            own.append(f"model.weights={json.dumps(str(out.resolve() / row.fine_tunes))}")
        recipes[name] = load(row.method, *own)
    return base, recipes


def at_equal_passes(recipes: Mapping[str, Recipe], base: Recipe, steps: int) -> dict[str, Recipe]:
    """The recipes, each with as many steps as take the passes of `steps` steps of `base`."""
    fitted = {}
    for name, recipe in recipes.items():
        budget = steps * _passes(base) * (ROWS[name].budget_fraction if name in ROWS else 1)
        fitted[name] = recipe.with_train(steps=max(1, round(budget / _passes(recipe))))
    return fitted


def _passes(recipe: Recipe) -> float:
    if recipe.method.cost is None:
        raise InputError(
            f"{recipe.method.name} does not state its passes. Give it a `cost` method, "
            "or use --equal epochs."
        )
    return recipe.method.cost.passes


def _chosen_rows(names: Sequence[str]) -> dict[str, Row]:
    """Each row by the name of its folder, after any row that it fine-tunes."""
    rows: dict[str, Row] = {}
    for typed in map(str.strip, names):
        name = typed.rpartition(":")[2] if is_reference(typed) else typed.lower()
        if not (row := Row(typed) if is_reference(typed) else ROWS.get(name)):
            raise InputError(f"--rows has `{typed}`. {suggest(name, [*ROWS, 'FILE.py:Name'])}")
        if row != (rows.get(name) or ROWS.get(name, row)):
            raise InputError(f"Two rows would be called {name}. Rename the class in {typed}.")
        if row.fine_tunes:
            rows[row.fine_tunes] = ROWS[row.fine_tunes]
        rows[name] = row
    return rows


def _applies(override: str, method: str) -> bool:
    """A method's setting only goes to the rows whose method has it."""
    settings = flatten(parse_override(override))
    keys = {key.split(".")[1] for key in settings if key.startswith("method.")}
    return keys <= set(METHODS.find(method).setting_names())
