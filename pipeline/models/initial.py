"""The model that a run starts from."""

import copy
import logging
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from pipeline.config.names import PRETRAINED, library_model
from pipeline.errors import InputError
from pipeline.models.classifier import Classifier, are_probabilities
from pipeline.models.libraries import pretrained
from pipeline.models.weights import read_any_state, stored_settings

log = logging.getLogger(__name__)

_OURS = ("mean", "std")  # in a `Classifier`, beside its network's tensors


def check_trainable(model: Classifier) -> None:
    blueprint = model.blueprint
    name, wanted = blueprint.model.name, (2, blueprint.classes)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            logits = copy.deepcopy(model).train()(torch.rand(2, *blueprint.image_shape))
    except Exception as error:
        raise InputError(
            f"{name} fails on images of shape {blueprint.image_shape}: {error!r}. "
            "Choose a model for this size, or prepare the data with another --size."
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != wanted:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"{name} returns {found} for two images, and not {wanted}: one logit for each class."
        )
    if are_probabilities(logits):
        raise InputError(f"{name} returns probabilities. Remove its last softmax.")


def load_initial_weights(model: Classifier) -> None:
    """From `model.weights`. Only the last layer may differ in size, and it then stays random."""
    settings = model.blueprint.model
    if settings.weights is None:
        return
    fault = f"The weights in {settings.weights} are not for {settings.name}"
    if settings.weights != PRETRAINED:
        given = read_any_state(Path(settings.weights))
        theirs = stored_settings(Path(settings.weights))
        if theirs and theirs.activation and not settings.activation:
            raise InputError(
                f"The weights in {settings.weights} were trained with another activation. "
                f"Add model.activation={theirs.activation}."
            )
        fault += f", but for {theirs.name}" if theirs else ""
    elif source := library_model(settings.name):
        published = pretrained(*source)
        given = {f"network.{key}": value for key, value in published.network.state_dict().items()}
        given |= {key: torch.tensor(getattr(published, key)).view(-1, 1, 1) for key in _OURS}
    else:
        raise InputError(f"{settings.name} has no pretrained weights. Name a run or a file.")
    own = model.state_dict()
    if not given.keys() >= set(_OURS):
        given = {f"network.{key}": value for key, value in given.items()}
    given = {key: value for key, value in own.items() if _is_optional(key)} | given
    head = [name for name, value in model.named_parameters() if value.dim() > 1][-1]
    head = head.rpartition(".")[0] + "."
    _check_fit(given, own, head, fault)
    if resized := [key for key in own if given[key].shape != own[key].shape]:
        log.info("The given weights are for another number of classes, so the last layer is new.")
    if any(not given[key].allclose(own[key]) for key in _OURS):
        log.info("The given weights keep their own normalisation, not model.mean and model.std.")
    model.load_state_dict(given | {key: own[key] for key in resized})


def _is_optional(key: str) -> bool:
    return key in _OURS or key.endswith("num_batches_tracked")


def _check_fit(
    given: Mapping[str, Tensor], own: Mapping[str, Tensor], head: str, fault: str
) -> None:
    if strangers := sorted(given.keys() ^ own.keys()):
        side = "they have" if strangers[0] in given else "they lack"
        raise InputError(f"{fault}: {side} {strangers[0]}. Set model.name to their architecture.")
    for key, value in own.items():
        rest = slice(int(key.startswith(head)), None)
        if given[key].shape[rest] != value.shape[rest]:
            raise InputError(
                f"{fault}: {key} has shape {tuple(given[key].shape)}, not {tuple(value.shape)}."
            )
