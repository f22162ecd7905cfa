"""Fitting a recipe's batch to the number of ranks."""

import math

from pipeline.config.recipe import Recipe
from pipeline.errors import InputError

# Up to this side, images are kept as they are and networks begin at full resolution.
SMALL_SIDE = 64


def fit_to_ranks(recipe: Recipe, ranks: int) -> Recipe:
    """Enlarge the batch until each rank has the same number of micro-batches.

    The learning rates follow the square root of the batch's growth.
    """
    train = recipe.train
    count = math.ceil(train.micro_batches / ranks) * ranks
    if count == train.micro_batches:
        return recipe
    factor = math.sqrt(count / train.micro_batches)
    return recipe.with_train(
        batch_size=count * train.micro_batch_size,
        micro_batch=train.micro_batch_size,
        learning_rate=train.learning_rate * factor,
        muon_rate=train.muon_rate * factor,
    )


def check_ranks_can_resume(recipe: Recipe, ranks: int) -> None:
    count = recipe.train.micro_batches
    if count % ranks:
        divisors = " or ".join(str(each) for each in range(1, count + 1) if count % each == 0)
        raise InputError(
            f"This run's batch of {recipe.train.batch_size} has {count} micro-batch(es), which "
            f"{ranks} ranks cannot divide. Resume it on {divisors} rank(s), or use another --out."
        )
