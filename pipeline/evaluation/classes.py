"""Matching a model's logits to the classes of the data."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pipeline.artifacts.evaluations import ModelInfo
from pipeline.config.names import library_model
from pipeline.data.sources.imagenet import all_classes
from pipeline.errors import InputError
from pipeline.evaluation.guards import check_model
from pipeline.evaluation.metered import evaluating

log = logging.getLogger(__name__)

# A logit below this on every image belongs to a class that the model has masked.
_MASKED = -1e4


class KeptLogits(nn.Module):
    """A model with only some of its logits, in a given order."""

    places: Tensor

    def __init__(self, model: nn.Module, places: Tensor) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("places", places)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).index_select(1, self.places)


def with_classes(
    model: nn.Module, info: ModelInfo, classes: Sequence[str], images: Tensor
) -> nn.Module:
    """The model with one logit for each of the data's classes, as far as their names allow."""
    with evaluating(model, images.device) as metered:
        outputs = check_model(metered, images, classes=2).shape[1]
        if places := logits_for(classes, info, outputs):
            # Restricting an ImageNet model to a subset is what ImageNet-100's figures mean.
            is_easier = len(places) < outputs != len(all_classes())
            log.log(
                logging.WARNING if is_easier else logging.INFO,
                f"Keeping the logits of the data's {len(places)} classes, of {outputs}."
                + (" No attack can aim at the others, so accuracy is higher." if is_easier else ""),
            )
            return KeptLogits(model, torch.tensor(places, device=images.device))
        if (
            outputs > len(classes)
            and (model(images[:2].clone())[:, len(classes) :] > _MASKED).any()
        ):
            log.warning(
                f"The model has {outputs} outputs, but the data has {len(classes)} classes, and "
                "nothing says which output is which. They are matched by their order, so THE "
                "FIGURES MAY BE FOR THE WRONG CLASSES. Prepare the data with all of the "
                "model's classes."
            )
    return model


def logits_for(classes: Sequence[str], info: ModelInfo, outputs: int) -> list[int] | None:
    """Which of a model's logits are the data's classes, where that is not simply all in order.

    A model that has 1,000 logits and does not name its classes is taken for ImageNet's.
    """
    known, is_imagenets = info.classes, not info.classes and outputs == len(all_classes())
    if is_imagenets and (library_model(info.source) or set(classes) <= set(all_classes())):
        known = all_classes()
    if not known or known == list(classes):
        return None
    places = {name: place for place, name in enumerate(known)}
    strangers = [name for name in classes if name not in places]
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
    return [places[name] for name in classes]
