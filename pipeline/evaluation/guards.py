"""Checks for what silently inflates robust accuracy."""

from functools import partial

import torch
from torch import Tensor, nn

from pipeline.attacks.gradient import Model, input_gradient, margin, wrong_classes
from pipeline.errors import InputError
from pipeline.models.classifier import are_probabilities

PROBE_IMAGES = 16

_INFLATED = (
    "Gradient attacks fail on such a model whether or not it is robust, so THE ROBUST ACCURACY "
    "MAY BE FAR TOO HIGH. Run `ncat-pipeline masking`."
)
ZERO_GRADIENTS = f"The model's gradient is zero at images that survived. {_INFLATED}"
BAD_GRADIENTS = f"The model's gradient was NaN or infinite during the attacks. {_INFLATED}"
FLAT_GRADIENTS = f"The model's logits change far more than its gradients say. {_INFLATED}"


def check_images(images: Tensor) -> None:
    if images.dim() != 4 or not len(images):
        raise InputError(
            f"The images have shape {tuple(images.shape)}. Give (count, channels, height, width)."
        )
    if not images.is_floating_point():
        raise InputError(f"The images are {images.dtype}. Give floats in [0, 1]: divide by 255.")
    low, high = (float(value) for value in images.aminmax())
    if not 0 <= low <= high <= 1:
        raise InputError(
            f"The images run from {low:g} to {high:g}, not within [0, 1], so the radii would mean "
            "nothing. Give plain images, and normalise inside the model."
        )


def check_model(model: nn.Module, images: Tensor, classes: int) -> Tensor:
    """Refuse a model that attacks cannot measure. Returns its logits for these few images."""
    try:
        logits = model(images)
        alone = model(images[:1])
    except Exception as error:
        raise InputError(
            f"The model fails on float32 images of shape {tuple(images.shape)} or on one alone: "
            f"{error!r}. It must take any number of such images."
        ) from error
    if not isinstance(logits, Tensor) or logits.dim() != 2 or len(logits) != len(images):
        found = (
            f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        )
        raise InputError(f"The model returns {found}. It must return one row of logits an image.")
    if logits.shape[1] < max(classes, 2):
        raise InputError(
            f"The model has {logits.shape[1]} output(s), but the data needs {max(classes, 2)}, "
            "one logit a class. Check that the model and the data belong together."
        )
    if logits.dtype not in (torch.float32, torch.float64):
        raise InputError(
            f"The model returns {logits.dtype}, which blunts attacks. Run it in float32."
        )
    if not logits.isfinite().all():
        raise InputError(
            "The model returns NaN or infinite logits on clean images. Check its weights."
        )
    if are_probabilities(logits):
        raise InputError(
            "The model returns probabilities, whose gradients vanish and blunt attacks. "
            "Remove its last softmax, so that it returns logits."
        )
    tolerance = 1e-4 * logits.abs().max()
    if any((model(images) - logits).abs().max() > tolerance for _ in range(3)):
        raise InputError(
            "The model gives different logits for the same images, and these attacks overstate the "
            "robustness of a random model. Turn off its dropout or noise."
        )
    if (alone - logits[:1]).abs().max() > 10 * tolerance:
        raise InputError(
            "The model's logits for an image depend on the rest of its batch, as BatchNorm's do in "
            "training mode. Make it use running statistics; export it after `eval()`."
        )
    return logits


def gradient_warnings(model: Model, images: Tensor, labels: Tensor, batch_size: int) -> list[str]:
    """Signs, at images that survived, that the gradients hide the way to a mistake."""
    found = set()
    for batch, batch_labels in zip(images.split(batch_size), labels.split(batch_size), strict=True):
        if not len(batch):
            break
        logits, gradient = input_gradient(model, batch, partial(margin, labels=batch_labels))
        if not gradient.flatten(1).any(1).all():
            found.add(ZERO_GRADIENTS)
        elif len(batch) >= PROBE_IMAGES:
            # A short way towards another image, the gradient should be of the right order.
            move = 0.2 * (batch.roll(1, 0) - batch)
            targets = wrong_classes(logits, batch_labels, 1)[:, 0]
            change = margin(model(batch + move) - logits, batch_labels, targets)
            if (gradient * move).flatten(1).sum(1).abs().median() < 0.05 * change.abs().median():
                found.add(FLAT_GRADIENTS)
    return sorted(found)
