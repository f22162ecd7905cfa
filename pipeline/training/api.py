"""`pipeline.train`: a recipe, run from Python."""

import json
import threading
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

from pipeline.recipes.loading import load_recipe
from pipeline.runtime.faults import out_of_memory_explained
from pipeline.runtime.stopping import StopRequest, stop_requests


def train(
    recipe: str | PathLike[str],
    data: str | PathLike[str],
    out: str | PathLike[str],
    overrides: Mapping[str, Any] | Iterable[str] = (),
) -> Path:
    """Train a model, or resume the run in `out`, as the `train` command does. Returns `out`.

    `overrides` is a mapping such as `{"train.epochs": 2}`, or a list of `key=value` texts. A class
    may stand for a component's name. Under torchrun, every rank makes the same call.
    """
    if isinstance(overrides, Mapping):
        overrides = [
            f"{key}={json.dumps(value, default=_as_text, ensure_ascii=False)}"
            for key, value in overrides.items()
        ]
    settings = load_recipe(str(recipe), overrides)
    folder = Path(out).expanduser()
    # Python lets only the main thread handle signals.
    in_main_thread = threading.current_thread() is threading.main_thread()
    with stop_requests() if in_main_thread else nullcontext(StopRequest()) as stop:
        # torch is imported only now, so that a wrong recipe is refused at once.
        from pipeline.runtime.world import joined_world
        from pipeline.training import start

        with (
            joined_world() as world,
            out_of_memory_explained(start.smaller_micro_batches(settings)),
        ):
            start.train(settings, Path(data).expanduser(), folder, world, stop)
    return folder


def _as_text(value: object) -> str:
    return f"{value.__module__}:{value.__name__}" if isinstance(value, type) else str(value)
