"""The model that a run starts from."""

import copy
import logging
from pathlib import Path

import torch
from torch import Tensor

from pipeline.config.names import PRETRAINED, library_model
from pipeline.errors import InputError
from pipeline.models.classifier import Classifier, are_probabilities, device_of
from pipeline.models.factories import as_keywords
from pipeline.models.libraries import pretrained
from pipeline.models.matching import match_state
from pipeline.models.weights import read_any_state

log = logging.getLogger(__name__)


def check_trainable(model: Classifier) -> None:
    blueprint = model.blueprint
    name, wanted = blueprint.model.name, (2, blueprint.classes)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            images = torch.rand(2, *blueprint.image_shape).to(device_of(model))
            logits = copy.deepcopy(model).train()(images)
    except Exception as error:
        raise InputError(
            f"{name} fails on images of shape {blueprint.image_shape}: {error!r}. Choose a model "
            "for this shape, give it one in model.args, or prepare the data with another --size."
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != wanted:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"{name} returns {found} for two images, and not {wanted}: one logit for each class."
        )
    if are_probabilities(logits):
        raise InputError(f"{name} returns probabilities. Remove its last softmax.")


def load_initial_weights(model: Classifier) -> None:
    """Load `model.weights`. Only the last layer may differ in size, and it then stays random."""
    settings, normalization = model.blueprint.model, None
    if settings.weights is None:
        return
    fault = f"The weights in {settings.weights} are not for {settings.name}"
    if settings.weights != PRETRAINED:
        given, header = read_any_state(Path(settings.weights))
        if header:
            theirs = header.blueprint.model
            if theirs.activation and not settings.activation:
                raise InputError(
                    f"The weights in {settings.weights} were trained with another activation. "
                    f"Add model.activation={theirs.activation}."
                )
            fault += f" (they are for {theirs.name})"
    elif source := library_model(settings.name):
        network, normalization, _ = pretrained(*source, as_keywords(settings.args))
        given = network.state_dict()
    else:
        raise InputError(
            f"{settings.name} has no pretrained weights. Name a run or a checkpoint, as in "
            "model.weights=FILE."
        )
    match = match_state(given, model.network, fault)
    if match.hides_a_layer and not settings.normalization:
        raise InputError(
            f"The network in {settings.weights} was saved behind another layer, which usually "
            "normalises. Set model.mean and model.std to its values, or to 0 and 1 if it did not."
        )
    model.network.load_state_dict(match.tensors, strict=False)
    if match.classes:
        log.info("The given weights are for another number of classes, so the last layer is new.")
    if normalization := normalization or match.normalization:
        before = torch.cat([model.mean, model.std])
        model.set_normalization(normalization, len(model.mean))
        if not before.allclose(torch.cat([model.mean, model.std])):
            log.info(
                "The given weights keep their own normalisation, not model.mean and model.std."
            )
