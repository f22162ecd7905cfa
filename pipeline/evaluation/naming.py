"""The name of an evaluation's folder inside a run. This module does not import torch."""

import hashlib
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.artifacts.runs import RunFolder
from pipeline.config.recipe import Recipe
from pipeline.evaluation.request import Request

if TYPE_CHECKING:
    from pipeline.data.dataset import Description


def default_folder(
    run: RunFolder, request: Request, recipe: Recipe, description: "Description"
) -> Path:
    """Where the finished run's evaluation goes, as in `evaluations/fast-1000-5d1c09ab`.

    It needs no weights, so a launcher knows it before the run has begun.
    """
    images = request.count_images(description.sizes["test"])
    options = request.model_dump(mode="json", exclude={"model", "data", "images"})
    settings = json.dumps([options, recipe.identity(), description.fingerprint], sort_keys=True)
    suite = re.sub(r"\W+", "-", request.suite.rpartition(":")[2])
    return run.evaluations / f"{suite}-{images}-{hashlib.sha256(settings.encode()).hexdigest()[:8]}"
