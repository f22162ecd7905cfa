"""Checks of a recipe against the components that it names."""

from pipeline.config.components import find_outside
from pipeline.config.recipe import Cost, Recipe, TrainSettings
from pipeline.errors import InputError
from pipeline.loggers import LOGGERS
from pipeline.methods.base import Method
from pipeline.threats import check_radii

_SGD = {"learning_rate": 0.1, "weight_decay": 5e-4}
# The built-in optimisers, with the values that a change to each brings. Their classes are in
# training/optimizers.py, which imports torch.
OPTIMIZER_DEFAULTS = {
    "sgd": _SGD,
    "muon": _SGD,  # for the layers that it leaves to SGD
    "adamw": {"learning_rate": 1e-3, "weight_decay": 0.05},
}


def check_components(recipe: Recipe, method: Method) -> Recipe:
    """The recipe, with built-in names in their usual spelling, if its components suit it."""
    check_radii(recipe.threats, trainable=True)
    for name in method.threat_names:
        if name not in recipe.threats:
            raise InputError(f"method.threats has {name}, which has no radius. Set threats.{name}.")
    method.check(recipe)
    for name in recipe.train.loggers:
        LOGGERS.find(name)
    if (optimizer := recipe.train.optimizer).lower() in OPTIMIZER_DEFAULTS:
        return recipe.with_train(optimizer=optimizer.lower())
    find_outside("optimizer", optimizer, OPTIMIZER_DEFAULTS)
    return recipe


def training_cost(method: Method, train: TrainSettings) -> Cost | None:
    """The method's cost, with AWP's second run of the training passes once that has started."""
    cost = method.cost()
    if cost is None or not train.awp:
        return cost
    return cost._replace(passes=cost.passes + cost.training_passes * (1 - train.awp_start))
