"""Whatever model the user names: a run, an exported file, a library's, or their own factory."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from pipeline.artifacts.evaluations import ModelInfo
from pipeline.artifacts.files import file_digest
from pipeline.artifacts.tensors import tensor_digest
from pipeline.config.names import factory_parts, library_model
from pipeline.data.sources.imagenet import all_classes
from pipeline.errors import InputError
from pipeline.models.classifier import Normalised
from pipeline.models.factories import call_factory
from pipeline.models.libraries import pretrained
from pipeline.models.weights import read_weights

log = logging.getLogger(__name__)


def open_model(
    source: str | None, weights: str | None, device: torch.device, pinned: Path | None = None
) -> tuple[nn.Module, ModelInfo]:
    """A factory or a `.pt2` program is code, and runs. Nothing else does."""
    if source is None:
        raise InputError("Name a run, or a model with --model.")
    if weights and not Path(source).expanduser().is_dir():
        raise InputError(f"--weights chooses among a run's weights, and {source} is not a run.")
    if published := library_model(source):
        model: nn.Module = Normalised(*pretrained(*published))
        return model.to(device), describe(model, source, source)
    file, function = factory_parts(source) or (Path(source), "")
    path = file.expanduser().resolve()
    if not path.exists():
        raise InputError(
            f"There is no model at {file}. Name a run, an exported file, timm:NAME or "
            "FILE.py:FACTORY."
        )
    if path.suffix == ".py":
        model = call_factory(path, function)
        definition = hashlib.sha256(path.read_bytes() + function.encode()).hexdigest()
        info = describe(model, f"{path.name}:{function}", f"{path}:{function}", definition)
    elif path.suffix == ".pt2":
        model = _load_program(path, device)
        info = describe(model, path.name, str(path), file_digest(path))
    elif path.is_dir() or path.suffix == ".safetensors":
        model, header = read_weights(pinned or path, weights or "best")
        keys = ("weights", "step", "total_steps", "recipe", "collapse", "classes")
        trained = {key: getattr(header, key) for key in keys}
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


class KeptLogits(nn.Module):
    places: Tensor

    def __init__(self, model: nn.Module, places: Tensor) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("places", places)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).index_select(1, self.places)


def logits_for(classes: Sequence[str], info: ModelInfo, outputs: int) -> list[int] | None:
    """Which of a model's logits are the data's classes, where that is not simply all in order.

    A model with 1,000 that was not trained here is taken for ImageNet's.
    """
    known, is_imagenets = info.classes, not info.classes and outputs == len(all_classes())
    if is_imagenets and (library_model(info.source) or set(classes) <= set(all_classes())):
        known = all_classes()
    if not known or known == list(classes):
        return None
    strangers = [name for name in classes if name not in known]
    if len(strangers) == len(classes) == len(known):
        log.warning(
            f"The model's classes ({known[0]}, …) have other names than the data's "
            f"({classes[0]}, …). They are matched by their order."
        )
        return None
    if strangers:
        raise InputError(
            f"The model was not trained on {len(strangers)} of the data's classes, such as "
            f"{strangers[0]}. Prepare the data with the model's own classes."
        )
    return [known.index(name) for name in classes]


def _load_program(path: Path, device: torch.device) -> nn.Module:
    try:
        program = torch.export.load(path)
    except Exception as error:
        raise InputError(
            f"{path} is damaged or is not a torch.export program ({error})."
        ) from error
    return move_to_device_pass(program, device).module()
