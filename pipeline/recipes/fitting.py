"""Fitting a recipe to the size of its images."""

from collections.abc import Sequence

from pipeline.config.radii import radii_for
from pipeline.config.recipe import Recipe
from pipeline.config.scaling import SMALL_SIDE
from pipeline.methods import make_method


def fit_to_images(recipe: Recipe, image_shape: Sequence[int]) -> Recipe:
    """The recipe with a value for each `auto` that follows the size of the images."""
    usual, model = radii_for(image_shape), recipe.model
    radii = {name: usual[name] if size == "auto" else size for name, size in recipe.threats.items()}
    if model.name == "auto":
        name = "resnet18" if max(image_shape[1:]) <= SMALL_SIDE else "torchvision:resnet18"
        model = model.model_copy(update={"name": name})
    settings = make_method(recipe.method).settings.fitted(usual | radii)
    fitted = settings.model_dump(mode="json", include=set(recipe.method.settings))
    method = recipe.method.model_copy(update=fitted)
    return recipe.model_copy(update={"threats": radii, "model": model, "method": method})
