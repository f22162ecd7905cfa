"""Whatever model the user names: a run, an exported file, or a factory of their own."""

import hashlib
import runpy
import sys
import traceback
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from pipeline.artifacts.evaluations import ModelInfo
from pipeline.artifacts.files import file_digest
from pipeline.artifacts.tensors import tensor_digest
from pipeline.errors import InputError
from pipeline.models.weights import read_weights


def open_model(
    source: str | None, weights: str | None, device: torch.device
) -> tuple[nn.Module, ModelInfo]:
    """A factory or a `.pt2` program is code, and runs. Nothing else does."""
    if source is None:
        raise InputError("Name a run, or a model with --model.")
    file, _, factory = source.rpartition(":")
    if not file.endswith(".py"):
        file, factory = source, ""
    path = Path(file).expanduser().resolve()
    if not path.exists():
        raise InputError(
            f"There is no model at {file}. Name a run, an exported file or FILE.py:FACTORY."
        )
    if weights and not path.is_dir():
        raise InputError(f"--weights chooses among a run's weights, and {file} is not a run.")
    if path.suffix == ".py":
        model = _call_factory(path, factory)
        definition = hashlib.sha256(path.read_bytes() + factory.encode()).hexdigest()
        info = describe(model, f"{path.name}:{factory}", f"{path}:{factory}", definition)
    elif path.suffix == ".pt2":
        model = _load_program(path, device)
        info = describe(model, path.name, str(path), file_digest(path))
    elif path.is_dir() or path.suffix == ".safetensors":
        model, header = read_weights(path, weights or "best")
        trained = {
            key: getattr(header, key) for key in ("weights", "step", "total_steps", "recipe")
        }
        info = describe(model, path.name, str(path)).model_copy(update=trained)
    else:
        raise InputError(
            f"{file} does not say what network it is for. Write a function that builds the model "
            "and loads these weights, and name it as --model FILE.py:FACTORY."
        )
    return model.to(device), info


def describe(model: nn.Module, name: str, source: str, definition: str | None = None) -> ModelInfo:
    tensors = {key: value for key, value in model.state_dict().items() if isinstance(value, Tensor)}
    digest = tensor_digest(tensors)
    return ModelInfo(name=name, source=source, weights_sha256=digest, definition_sha256=definition)


def _call_factory(path: Path, factory: str) -> nn.Module:
    if not factory:
        raise InputError(f"Name the function that builds the model, as in {path.name}:build.")
    # As when the file is run as a script, it can import its neighbours.
    sys.path.insert(0, str(path.parent))
    try:
        names = runpy.run_path(str(path), run_name=path.stem)
        model = names[factory]() if factory in names else None
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        place = f" at line {frames[-1].lineno}" if frames else ""
        raise InputError(f"{path}:{factory} failed{place}: {error!r}.") from error
    if factory not in names:
        raise InputError(f"{path} defines no `{factory}`. Name a function of no arguments in it.")
    if not isinstance(model, nn.Module):
        raise InputError(
            f"{path}:{factory} returned {type(model).__name__}, not a torch.nn.Module."
        )
    return model


def _load_program(path: Path, device: torch.device) -> nn.Module:
    try:
        program = torch.export.load(path)
    except Exception as error:
        raise InputError(
            f"{path} is damaged or is not a torch.export program ({error})."
        ) from error
    return move_to_device_pass(program, device).module()
