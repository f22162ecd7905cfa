"""Models on disk: a run's weights, and `.safetensors` files that describe their own network."""

from os import PathLike
from pathlib import Path

from torch import Tensor

from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.files import Record
from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.tensors import read_tensors, under, write_tensors
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError
from pipeline.models.classifier import Blueprint, Classifier


class WeightsHeader(Record):
    blueprint: Blueprint
    recipe: Recipe
    weights: str  # best, last or raw
    step: int
    total_steps: int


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
    model = Classifier(header.blueprint)
    model.load_state_dict(state)
    return model.eval(), header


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
