"""The paper's tables and its first figure, as one recipe for each row."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.config.documents import suggest
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError
from pipeline.recipes.loading import load_recipe

_L1, _RAMP = "method.threats=l1", "method.radius_ramp"
_ALONE = ("plain", "rfgsm", "nuat", "ncat", "ncat-avg", "pgd", "apgd", "sat", "avg", "max", "msd")
ROWS = {name: [f"method.name={name}"] for name in (*_ALONE, "eat", "pat")} | {
    "ncat-l1": [_L1],
    "ncat-plus": ["method.weight=5"],
    "rfgsm-l1": ["method.name=rfgsm", _L1],
    "rfgsm-l1-curriculum": ["method.name=rfgsm", _L1],
    "nuat-l1": ["method.name=nuat", _L1],
    "nuat-l1-curriculum": ["method.name=nuat", _L1],
}
# These take the length of their curriculum from the experiment's recipe, as NCAT does.
_WITH_CURRICULUM = ("ncat-avg", "rfgsm-l1-curriculum", "nuat-l1-curriculum")
# E-AT fine-tunes this row. At equal passes, it gets this share of the budget on top of that row's.
EAT_BASE, _EAT_SHARE = "pgd", 0.25


@dataclass(frozen=True)
class Experiment:
    rows: Sequence[str]
    full: Sequence[str]  # a recipe and its overrides
    small: Sequence[str]
    always: Sequence[str] = ()
    full_rows: Mapping[str, Sequence[str]] = field(default_factory=dict)
    equal_passes_when_small: bool = True
    ppgd: bool = False
    data: str = "cifar10"


_CIFAR = ("apgd", "ncat-l1", "sat", "avg", "max", "msd", "eat", "ncat")
_RESNET50 = ["model.name=torchvision:resnet50"]
EXPERIMENTS = {
    "table1": Experiment((*_CIFAR, "ncat-plus"), ["cifar10-ncat"], ["cifar10-small"]),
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
    experiment: Experiment, rows: str | None, small: bool, overrides: Sequence[str], out: Path
) -> tuple[Recipe, dict[str, Recipe]]:
    """The recipe that sets the budget, and each row's by the name of its folder in `out`."""
    names = [name.strip().lower() for name in rows.split(",")] if rows else list(experiment.rows)
    if unknown := [name for name in names if name not in ROWS]:
        raise InputError(f"--rows has `{unknown[0]}`. {suggest(unknown[0], list(ROWS))}")
    if "eat" in names:
        names.insert(names.index("eat"), EAT_BASE)
    recipe, *shared = [*(experiment.small if small else experiment.full), *experiment.always]
    base, recipes = load_recipe(recipe, [*shared, *overrides]), {}
    for name in names:
        own = [*ROWS[name], *(() if small else experiment.full_rows.get(name, ()))]
        if name in _WITH_CURRICULUM:
            own.append(f"{_RAMP}={base.method.radius_ramp}")
        if name == "eat":
            own += ["train.epochs=3", f"model.weights={json.dumps(str(out.resolve() / EAT_BASE))}"]
        recipes[name] = load_recipe(recipe, [*shared, *own, *overrides])
    return base, recipes


def at_equal_passes(recipes: Mapping[str, Recipe], passes: float) -> dict[str, Recipe]:
    """Each with as many steps as take `passes` for each image of a batch."""
    fitted = {}
    for name, recipe in recipes.items():
        budget = passes * (_EAT_SHARE if name == "eat" else 1)
        steps = {"steps": max(1, round(budget / recipe.method.cost.passes))}
        fitted[name] = recipe.model_copy(update={"train": recipe.train.model_copy(update=steps)})
    return fitted
