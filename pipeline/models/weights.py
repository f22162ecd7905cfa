"""Models on disk: a run's weights, and `.safetensors` files that describe their own network."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.files import Record
from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.tensors import read_header, read_tensors, under, write_tensors
from pipeline.config.model import ModelSettings
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.models.factories import permitted

_WRAPPERS = ("state_dict", "model_state_dict", "model")


class WeightsHeader(Record):
    blueprint: Blueprint
    recipe: Recipe
    weights: str  # best, last or raw
    step: int
    total_steps: int
    classes: list[str] | None = None
    collapse: str | None = None  # what the validation before these weights found


def save_weights(path: Path, model: Classifier, header: WeightsHeader) -> None:
    write_tensors(path, model.state_dict(), header)


def read_weights(source: Path, weights: str = "best") -> tuple[Classifier, WeightsHeader]:
    """The model in a run or a weights file, on the CPU and in evaluation mode."""
    if source.suffix == ".pt2":
        raise InputError(f"{source} is a program. Load it with torch.export.load(path).module().")
    if source.is_file():
        state, header = read_tensors(source, WeightsHeader)
    else:
        state, header = _read_run(RunFolder(source), weights)
    blueprint = header.blueprint
    settings = blueprint.model.model_copy(update={"name": permitted(blueprint.model.name)})
    model = Classifier(blueprint.model_copy(update={"model": settings}))
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise InputError(
            f"The weights in {source} do not fit {settings.name} as it is now. "
            "Use the code that they were trained with."
        ) from None
    return model.eval(), header


def stored_settings(source: Path) -> ModelSettings | None:
    """The architecture of a run, or of a file that `export` wrote."""
    if source.is_dir():
        return RunFolder(source).record().recipe.model
    header = read_header(source, WeightsHeader)
    return header.blueprint.model if header else None


def read_any_state(source: Path) -> dict[str, Tensor]:
    """A run's best weights, or any file of named tensors. No code in it runs."""
    if source.is_dir():
        return _read_run(RunFolder(source), "best")[0]
    if not source.is_file():
        raise InputError(f"There are no weights at {source}. Name a run, or a file of weights.")
    state: Any
    try:
        if source.suffix == ".safetensors":
            state = load_file(source)
        else:
            state = torch.load(source, map_location="cpu", weights_only=True)
        state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), dict)), state)
        return {key.removeprefix("module."): value.detach() for key, value in state.items()}
    except Exception:  # A damaged or hostile pickle can raise nearly anything.
        raise InputError(
            f"{source} is damaged, or holds more than tensors. Save it with "
            "torch.save(model.state_dict(), FILE)."
        ) from None


def load_model(run: str | PathLike[str], weights: str = "best") -> Classifier:
    """A run's model, or an exported `.safetensors` file's, on the CPU and in evaluation mode.

    `weights` is `best` (the EMA with the best validation union accuracy, or the last EMA if there
    was no validation), `last` (the last EMA) or `raw` (the last weights, not averaged).
    """
    return read_weights(Path(run).expanduser(), weights)[0]


def _read_run(run: RunFolder, weights: str) -> tuple[dict[str, Tensor], WeightsHeader]:
    if weights not in ("best", "last", "raw"):
        raise InputError(f"Unknown weights `{weights}`. Choose from best, last, raw.")
    run.record()
    if weights == "best" and run.ema_file("best").exists():
        return read_tensors(run.ema_file("best"), WeightsHeader)
    if not run.ema_file("last").exists():
        raise InputError(f"{run.path} has saved no weights yet. Let it train to a checkpoint.")
    state, header = read_tensors(run.ema_file("last"), WeightsHeader)
    if weights != "raw":
        return state, header
    checkpoint = load_checkpoint(run.checkpoints)
    if checkpoint is None:
        raise InputError(f"{run.path} has no checkpoint, so no raw weights. Use --weights last.")
    state, position = checkpoint
    return under("model", state), header.model_copy(
        update={"weights": "raw", "step": position.step}
    )
