"""Fitting a recipe to the size of its images, and its slots to the number of ranks."""

import math
from collections.abc import Sequence

from pipeline.config.radii import radii_for
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError

# Up to this side, images are kept as they are and networks begin at full resolution.
SMALL_SIDE = 64


def fit_to_images(recipe: Recipe, image_shape: Sequence[int]) -> Recipe:
    """With a value for each `auto` that follows the size of the images."""
    usual, model, method = radii_for(image_shape), recipe.model, recipe.method
    radii = {norm: usual[norm] if size == "auto" else size for norm, size in recipe.threats.items()}
    if model.name == "auto":
        name = "resnet18" if max(image_shape[1:]) <= SMALL_SIDE else "torchvision:resnet18"
        model = model.model_copy(update={"name": name})
    if method.noise == "auto":
        method = method.model_copy(update={"noise": (usual | radii)["linf"] / 2})
    return recipe.model_copy(update={"threats": radii, "model": model, "method": method})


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
        "muon_rate": train.muon_rate * math.sqrt(slots / train.slots),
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
