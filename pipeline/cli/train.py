from pathlib import Path
from typing import Annotated

from pipeline.cli import options
from pipeline.cli.app import path_option
from pipeline.runtime.faults import out_of_memory_explained
from pipeline.runtime.stopping import stop_requests


def train(
    recipe: options.RecipeName,
    data: options.TrainingData,
    out: Annotated[Path, path_option("RUN", "The run's folder.")],
    overrides: options.Overrides = None,
) -> None:
    """Train a model, or resume the run in --out."""
    from pipeline.recipes.loading import load_recipe

    settings = load_recipe(recipe, overrides or [])
    with stop_requests() as stop:
        from pipeline.runtime.world import joined_world
        from pipeline.training import start

        with joined_world() as world, out_of_memory_explained(start.smaller_slots(settings)):
            start.train(settings, data, out, world, stop)
