from pathlib import Path
from typing import Annotated

from pipeline.cli import options
from pipeline.cli.app import path_option


def train(
    recipe: options.RecipeName,
    data: options.TrainingData,
    out: Annotated[Path, path_option("RUN", "The run's folder.")],
    overrides: options.Overrides = None,
) -> None:
    """Train a model, or resume the run in --out."""
    from pipeline.training import api

    api.train(recipe, data, out, overrides or [])
