"""Whatever model the user names: a run, an export, a library's, or any network and checkpoint."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.artifacts.evaluations import ModelInfo
from pipeline.artifacts.files import file_digest
from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.tensors import tensor_digest
from pipeline.config.components import short_name
from pipeline.config.model import Normalization, parse_normalization, typed_model_args
from pipeline.config.names import anchored, architecture, is_built_in, is_factory, library_model
from pipeline.errors import InputError
from pipeline.models.architectures import build_network, input_channels
from pipeline.models.classifier import Normalised, with_plain_logits
from pipeline.models.factories import as_keywords, call_factory
from pipeline.models.libraries import pretrained
from pipeline.models.matching import match_state
from pipeline.models.programs import load_program
from pipeline.models.weights import WeightsHeader, is_foreign, read_any_state, read_weights


def open_model(
    source: str | None,
    weights: str | None,
    device: torch.device,
    pinned: Path | None = None,
    *,
    arguments: Mapping[str, str] | None = None,
    checkpoint: Path | None = None,
    normalize: str | None = None,
    classes: int | None = None,
    channels: int = 3,
) -> tuple[nn.Module, ModelInfo]:
    """The model, which takes images in [0, 1], and what is known about it.

    `pinned` is a copy of a run's weights, to use in place of those that it has now. `arguments`
    and `normalize` are the options as typed, and `classes` and `channels` describe the data.
    A factory or a `.pt2` program is code, and it runs. Nothing else does.
    """
    if source is None:
        raise InputError("Name a run, or a model with --model.")
    path = Path(source).expanduser()
    if weights and not RunFolder(path).exists():
        raise InputError(f"--weights chooses among a run's weights, and {source} is not a run.")
    is_network = is_factory(source) or library_model(source) or is_built_in(source)
    # A run may be called `small` too, but it is never given a checkpoint.
    if is_network and (checkpoint or not path.exists()):
        name = source if is_built_in(source) else anchored(source, Path())
        normalization = parse_normalization(normalize) if normalize else None
        typed = typed_model_args(arguments or {})
        model, info = _open_network(name, typed, checkpoint, normalization, classes, channels)
    elif not path.exists():
        raise InputError(
            f"There is no model at {source}. Name a run, an export, timm:NAME, hf:NAME or "
            "FILE.py:Name."
        )
    elif arguments or checkpoint or normalize:
        raise InputError(
            f"--model-arg, --checkpoint and --normalize go with a network's name, and {source} is "
            "a file or a folder. Leave them out, or name the network as --model FILE.py:Name."
        )
    else:
        model, info = _open_stored(path.resolve(), weights, pinned, device)
    return model.to(device), info


def describe(
    model: nn.Module, name: str, source: str, header: WeightsHeader | None = None
) -> ModelInfo:
    tensors = {key: value for key, value in model.state_dict().items() if isinstance(value, Tensor)}
    known = {key: value for key, value in header or () if key in ModelInfo.model_fields}
    if header:
        layers = [type(layer).__name__ for layer in model.modules()]
        facts = layers, [each.shape for each in tensors.values()], sorted(header.seen.data_sets)
        known["lineage"] = hashlib.sha256(repr(facts).encode()).hexdigest()[:8]
    return ModelInfo(name=name, source=source, weights_sha256=tensor_digest(tensors), **known)


def _open_stored(
    path: Path, weights: str | None, pinned: Path | None, device: torch.device
) -> tuple[nn.Module, ModelInfo]:
    if path.suffix == ".pt2":
        program, header = load_program(path, device)
        info = describe(program, path.name, str(path), header)
        return program, info.model_copy(update={"definition_sha256": file_digest(path)})
    if is_foreign(path):
        raise InputError(
            f"{path} does not say what network it is for. Name that too, as in --model "
            f"FILE.py:Name --checkpoint {path}, or as hf:FOLDER if transformers saved it."
        )
    model, header = read_weights(pinned or path, weights or "best")
    return model, describe(model, path.name, str(path), header)


def _open_network(
    name: str,
    arguments: dict[str, Any],
    checkpoint: Path | None,
    normalization: Normalization | None,
    classes: int | None,
    channels: int,
) -> tuple[nn.Module, ModelInfo]:
    channels, label = input_channels(name, channels), short_name(name)
    known: dict[str, Any] = {}
    header = None
    if checkpoint:
        given, header = read_any_state(checkpoint.expanduser())
        network, normalization = _with_weights(
            name, arguments, checkpoint, given, header, normalization, classes, channels
        )
        label = f"{label.rpartition(':')[2]} {checkpoint.name}"
        known = {"recipe": None}  # The network may not be the one that the recipe describes.
    elif is_factory(name):
        network = call_factory(name, arguments, classes, channels, keep_default_classes=True)
    elif source := library_model(name):
        network, own, known["classes"] = pretrained(*source, as_keywords(arguments))
        normalization = normalization or own
    else:
        raise InputError(f"{name} has no weights of its own. Name some with --checkpoint.")
    model = Normalised(network, normalization, channels) if normalization else network
    info = describe(model, label, name, header).model_copy(update=known)
    return (model if normalization else with_plain_logits(network)), info


def _with_weights(
    name: str,
    arguments: dict[str, Any],
    checkpoint: Path,
    given: Mapping[str, Tensor],
    header: WeightsHeader | None,
    normalization: Normalization | None,
    classes: int | None,
    channels: int,
) -> tuple[nn.Module, Normalization | None]:
    """The network with the checkpoint's weights, and the normalisation that goes in front of it."""
    if header and header.blueprint.model.activation:
        raise InputError(
            f"{checkpoint} was trained with model.activation={header.blueprint.model.activation}, "
            f"which {name} would not have. Name it alone, in place of --model and --checkpoint."
        )
    fault = f"The weights in {checkpoint} are not for {name} with these --model-arg options"
    for _ in range(
        2
    ):  # The second time, with as many classes as the checkpoint turned out to have.
        network = build_network(architecture(name), arguments, classes or 2, channels)
        match = match_state(given, network, fault)
        if not (classes := match.classes):
            break
    else:
        raise InputError(f"{fault}: they are for {classes} classes.")
    network.load_state_dict(match.tensors, strict=False)
    if normalization and match.normalization:
        raise InputError(f"{checkpoint} has its own normalisation. Leave out --normalize.")
    normalization = normalization or match.normalization
    if not normalization and (match.hides_a_layer or not is_factory(name)):
        cause = "was saved behind another layer" if match.hides_a_layer else "does not normalise"
        raise InputError(
            f"The network for {checkpoint} {cause}, and the file does not say how its images were "
            "normalised. Say so with --normalize, or give --normalize none."
        )
    return network, normalization
