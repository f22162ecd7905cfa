"""Models on disk: a run's weights, and `.safetensors` files that describe their own network."""

import copy
from os import PathLike
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from pipeline.artifacts.behaviour import Behaviour
from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.files import Record
from pipeline.artifacts.headers import KEY, read_header
from pipeline.artifacts.positions import newest_first
from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.seen import NOT_RECORDED, SeenImages
from pipeline.artifacts.tensors import read_tensors, under, write_tensors
from pipeline.config.names import is_built_in
from pipeline.config.recipe import Recipe
from pipeline.data.seen import seen_by
from pipeline.errors import InputError
from pipeline.models.behaviour import measure_behaviour
from pipeline.models.classifier import Blueprint, Classifier, device_of
from pipeline.models.permissions import permitted
from pipeline.models.state_dicts import read_state_dict
from pipeline.runtime.modes import evaluation_mode
from pipeline.runtime.precision import exact_float32

HUB_WEIGHTS = "model.safetensors"  # in a folder that `export` wrote for the Hugging Face Hub

State = dict[str, Tensor]


class WeightsHeader(Record):
    blueprint: Blueprint
    recipe: Recipe
    weights: str  # best, last or raw
    step: int
    total_steps: int
    classes: list[str] | None = None
    collapse: str | None = None  # what the validation before these weights found
    unfinished: bool = False  # whether the run had further to go when these were taken from it
    behaviour: Behaviour | None = None  # of a network whose code is not in this package
    seen: SeenImages = NOT_RECORDED  # the images that these weights were trained and chosen on


def save_weights(path: Path, model: Classifier, header: WeightsHeader) -> None:
    behaviour = None
    if not is_built_in(model.blueprint.model.name):
        # A random network behaves differently on each device, so its record could not be checked.
        first, second = _behaviour_of(model, seed=0), _behaviour_of(model, seed=1)
        behaviour = first if first.matches(second) else None
    write_tensors(path, model.state_dict(), header.model_copy(update={"behaviour": behaviour}))


@torch.inference_mode(False)
def read_weights(source: Path, weights: str = "best") -> tuple[Classifier, WeightsHeader]:
    """The model in a run or an export, on the CPU and in evaluation mode."""
    if source.suffix == ".pt2":
        raise InputError(f"{source} is a program. Load it with torch.export.load(path).module().")
    state, header = _read_stored(source, weights)
    blueprint = header.blueprint
    model = Classifier(blueprint.model_copy(update={"model": permitted(blueprint.model)}))
    if weights == "raw" and header.behaviour and RunFolder(source).exists():
        _load_checked(model, *_read_stored(source, "last"), source)  # The record is the EMA's.
        header = header.model_copy(update={"behaviour": None})
    _load_checked(model, state, header, source)
    model.seen = header.seen
    return model.cpu().eval(), header


def check_same_network(model: Classifier, run: RunFolder) -> None:
    """Before a run resumes, make sure that its network's code still does what it did."""
    header = read_header(run.ema_file("last"), WeightsHeader)
    if header and header.behaviour:
        _load_checked(copy.deepcopy(model), *_read_run(run, "last"), run.path)


def read_any_state(source: Path) -> tuple[State, WeightsHeader | None]:
    """The tensors of a run, an export or any checkpoint, with the header if they are ours."""
    if is_foreign(source):
        return read_state_dict(_file_or_run(source)), None
    return _read_stored(source, "best")


def is_foreign(source: Path) -> bool:
    """Whether this is a checkpoint from elsewhere, and not a run or an export of its weights."""
    source = _file_or_run(source)
    try:
        with safe_open(source, "pt") as file:
            return KEY not in (file.metadata() or {})
    except (SafetensorError, OSError):
        return not (source.is_dir() or (source.suffix == ".safetensors" and source.exists()))


def load_model(run: str | PathLike[str], weights: str = "best") -> Classifier:
    """The model of a run, or of a `.safetensors` file or a folder that `export` wrote.

    It is on the CPU and in evaluation mode. For a run, `weights` is `best` (the EMA with the best
    validation union accuracy, or the last EMA if there was no validation), `last` (the last EMA)
    or `raw` (the last weights, not averaged).
    """
    source = Path(run).expanduser()
    model, header = read_weights(source, weights)
    model.seen = seen_by(source, header.seen)
    return model


def _behaviour_of(model: Classifier, seed: int) -> Behaviour:
    device = device_of(model)
    gpus = [device] if device.type == "cuda" else []
    with evaluation_mode(model), exact_float32(device), torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        return measure_behaviour(model, model.blueprint.image_shape, device)


def _load_checked(model: Classifier, state: State, header: WeightsHeader, source: Path) -> None:
    name = model.blueprint.model.name
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise InputError(
            f"The weights in {source} do not fit {name} as it is now. "
            "Use the code that they were trained with."
        ) from None
    if header.behaviour and not header.behaviour.matches(_behaviour_of(model, seed=0)):
        raise InputError(
            f"{name} has changed since {source} was saved: with the same weights, it gives other "
            "outputs or gradients. Restore the code that it was trained with, including what that "
            f"imports. To score the changed network, use --model {name} --checkpoint {source}."
        )


def _file_or_run(source: Path) -> Path:
    is_hub_folder = (source / HUB_WEIGHTS).is_file() and not RunFolder(source).exists()
    return source / HUB_WEIGHTS if is_hub_folder else source


def _read_stored(source: Path, weights: str) -> tuple[State, WeightsHeader]:
    if weights not in ("best", "last", "raw"):
        raise InputError(f"Unknown weights `{weights}`. Choose from best, last, raw.")
    source = _file_or_run(source)
    if not source.is_file():
        return _read_run(RunFolder(source), weights)
    run = RunFolder(source.resolve().parent.parent)
    if run.exists() and source.resolve() in map(run.ema_file, ("best", "last")):
        return _read_run(run, source.resolve().stem)
    if source in newest_first(source.parent):
        raise InputError(
            f"{source} holds the state from which training resumes. For its weights, name the "
            "run's folder, with --weights raw or --weights last."
        )
    return read_tensors(source, WeightsHeader)


def _read_run(run: RunFolder, weights: str) -> tuple[State, WeightsHeader]:
    # Asked first, so that a run that ends meanwhile cannot pass older weights off as final.
    finished, last = run.record().finished, read_header(run.ema_file("last"), WeightsHeader)
    path = run.ema_file("best" if weights == "best" and run.ema_file("best").exists() else "last")
    if not path.exists():
        raise InputError(f"{run.path} has saved no weights yet. Let it train to a checkpoint.")
    state, header = read_tensors(path, WeightsHeader)
    changes = {"unfinished": not finished, "total_steps": (last or header).total_steps}
    if weights != "raw":
        return state, header.model_copy(update=changes)
    checkpoint = load_checkpoint(run.checkpoints)
    if checkpoint is None:
        raise InputError(f"{run.path} has no checkpoint, so no raw weights. Use --weights last.")
    state, position = checkpoint
    raw = {"weights": "raw", "step": position.step}
    return under("model", state), header.model_copy(update=changes | raw)
