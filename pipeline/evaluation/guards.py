"""Refusing images and models whose robust accuracy would mean nothing."""

import torch
from torch import Tensor

from pipeline.errors import InputError
from pipeline.evaluation.metered import Metered
from pipeline.models.classifier import are_probabilities
from pipeline.runtime.randomness import seeded

_IMAGES = 16
# Normalising an image and undoing it can leave a pixel this far outside [0, 1].
_ROUNDING = 1e-5


def in_unit_range(images: Tensor) -> Tensor:
    """A float32 copy of the images, with any rounding past 0 or 1 taken off."""
    if images.dim() != 4 or not len(images):
        raise InputError(
            f"The images have shape {tuple(images.shape)}. Give (count, channels, height, width)."
        )
    if not images.is_floating_point():
        raise InputError(f"The images are {images.dtype}. Give floats in [0, 1]: divide by 255.")
    low, high = (float(value) for value in images.aminmax())
    if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
        raise InputError(
            f"The images run from {low:g} to {high:g}, not within [0, 1], so the radii would mean "
            "nothing. Give plain images, and normalise inside the model."
        )
    return images.float().contiguous().clamp(0, 1)


def check_model(model: Metered, images: Tensor, classes: int) -> Tensor:
    """Refuse a model whose outputs attacks cannot use. Returns its logits for the first images."""
    images = images[:_IMAGES]
    try:
        outputs = model.module(images.clone())
        alone = model.module(images[:1].clone())
    except Exception as error:
        raise InputError(
            f"The model fails on float32 images of shape {tuple(images.shape)} or on one alone: "
            f"{error!r}. It must take any number of such images."
        ) from error
    if not isinstance(outputs, Tensor) or outputs.dim() != 2 or len(outputs) != len(images):
        is_tensor = isinstance(outputs, Tensor)
        found = f"shape {tuple(outputs.shape)}" if is_tensor else type(outputs).__name__
        raise InputError(f"The model returns {found}. It must return one row of logits an image.")
    if alone.dim() != 2:
        raise InputError(
            f"For one image the model returns shape {tuple(alone.shape)}, and not one row of "
            "logits. If it ends in `squeeze()`, use `flatten(1)`."
        )
    if outputs.shape[1] < max(classes, 2):
        raise InputError(
            f"The model has {outputs.shape[1]} output(s), but the data needs {max(classes, 2)}, "
            "one logit a class. Check that the model and the data belong together."
        )
    if outputs.dtype not in (torch.float32, torch.float64):
        raise InputError(
            f"The model returns {outputs.dtype}, which blunts attacks. Run it in float32."
        )
    logits = model.finite(outputs)
    if not logits.isfinite().all():
        raise InputError(
            "The model returns NaN or infinite logits on clean images. Check its weights."
        )
    if are_probabilities(logits):
        raise InputError(
            "The model returns probabilities, whose gradients vanish and blunt attacks. "
            "Remove its last softmax, so that it returns logits."
        )
    return logits


def is_random(model: Metered, images: Tensor) -> bool:
    """Whether its logits vary between calls. No model may depend on the rest of its batch."""
    images = images[:_IMAGES]
    logits, alone = model(images), model(images[:1])
    # The scale is the gap between the two best classes, which a masked class does not widen.
    gap = logits.topk(2).values.diff().abs().median()
    tolerance = 1e-4 * gap + 1e-5 * logits.abs()

    def differ(first: Tensor, second: Tensor, slack: float = 1) -> bool:
        return bool(((first - second).abs() > slack * tolerance[: len(first)]).any())

    def first_row(batch: Tensor) -> Tensor:
        with seeded(0, images.device):
            return model(batch)[:1]

    # One image is run many times, for the model that draws once a call and seldom differs.
    random = any(differ(model(images), logits) for _ in range(2)) or any(
        differ(model(images[:1]), alone) for _ in range(20)
    )
    if random:
        # A batch of another size would get other noise, so the image gets other company.
        before, company = first_row(images), torch.cat([images[:1], 1 - images[1:]])
        is_mixed = not differ(first_row(images), before) and differ(first_row(company), before, 10)
    else:
        is_mixed = differ(alone, logits[:1], 10)
    if is_mixed:
        raise InputError(
            "The model's logits for an image depend on the rest of its batch, as BatchNorm's do in "
            "training mode. Make it use running statistics; export it after `eval()`."
        )
    return random
