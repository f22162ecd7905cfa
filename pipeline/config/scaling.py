"""Fitting a recipe's slots to the number of ranks."""

import math

from pipeline.config.recipe import Recipe
from pipeline.errors import InputError


def fit_to_ranks(recipe: Recipe, ranks: int) -> Recipe:
    """Add slots until the ranks divide them. The learning rate follows the batch's square root."""
    train = recipe.train
    slots = math.ceil(train.slots / ranks) * ranks
    if slots == train.slots:
        return recipe
    grown = {
        "batch_size": slots * train.slot_size,
        "micro_batch": train.slot_size,
        "learning_rate": train.learning_rate * math.sqrt(slots / train.slots),
    }
    return recipe.model_copy(update={"train": train.model_copy(update=grown)})


def check_ranks_can_resume(recipe: Recipe, ranks: int) -> None:
    slots = recipe.train.slots
    if slots % ranks:
        divisors = " or ".join(str(count) for count in range(1, slots + 1) if slots % count == 0)
        raise InputError(
            f"This run's batch of {recipe.train.batch_size} has {slots} slot(s), which {ranks} "
            f"ranks cannot share. Resume it on {divisors} rank(s), or use another --out."
        )
