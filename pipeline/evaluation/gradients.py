"""Checking a model's gradients against its outputs, since attacks are only as good as they are."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pipeline.artifacts.evaluations import INFLATED, GradientCheck
from pipeline.attacks.gradient import Model, input_gradient, margin
from pipeline.attacks.slopes import Slopes
from pipeline.runtime.randomness import Randomness, seeded
from pipeline.threats import Threat

CHECKED_IMAGES = 32
_LEVEL = 1 / 255
# Over a step this short, a true gradient is nearly exact even on a rugged model.
_TINY_STEP = _LEVEL / 64
_WRONG = 0.2  # the error, on a quarter of the images, of a gradient that is not the model's own
_POOR = 0.45  # the median error of a gradient that is a poor guide over half the radius
_FEWEST_SURVIVORS = 4
_FEWEST_REVERSED = 3

_ADVICE = (
    f"Gradient attacks can fail on such a model whether or not it is robust, so {INFLATED}. "
    "Run `ncat-pipeline masking`."
)
ZERO_GRADIENTS = f"The model's gradient is zero at images that survived. {_ADVICE}"
BAD_GRADIENTS = f"The model's gradient was NaN or infinite during the attacks. {_ADVICE}"


def check_gradients(
    model: Model, images: Tensor, threats: Sequence[Threat], batch_size: int
) -> GradientCheck:
    """The same images and directions are used whatever the batch, the chunk and the seed."""

    def same_draw(batch: Tensor) -> Tensor:
        """A random model makes the same draw each time, or its noise would pass for a slope."""
        with seeded(0, batch.device):
            return model(batch)

    images = images[torch.arange(CHECKED_IMAGES, device=images.device) % len(images)]
    noise = Randomness(0).fork("offset").uniform_like(images)
    # Off the clean images, whose flat regions put max-pooling and ReLUs exactly on their kinks.
    nearby = (images + 2 * _LEVEL * noise).clamp(0, 1)
    tiny = Slopes(same_draw, nearby, batch_size).errors(_TINY_STEP)
    slopes, errors, warnings = Slopes(same_draw, images, batch_size), {}, []
    # A straight-through gradient for rounding to 8 bits is wrong over a tiny step, but it is a
    # good guide over a whole level.
    if tiny.quantile(0.75) > _WRONG:
        tiny = tiny.minimum(slopes.errors(_LEVEL))
    errors["small step"] = error = float(tiny.quantile(0.75))
    if error > _WRONG:
        warnings.append(
            f"The model's gradient is not that of its outputs (error {error:.2f}), as when a part "
            f"of it is detached or has a made-up gradient. {_ADVICE}"
        )
    for threat in (each for each in threats if each.has_geometry()):
        # Half of the largest change that the threat allows on every pixel at once.
        half = threat.radius / float(threat.distance(images[:1], images[:1] + 1)) / 2
        half = half if half >= _TINY_STEP else _LEVEL  # It may allow no such change.
        error = float(slopes.errors(half).median())
        if error > _POOR and half < _LEVEL:
            error = min(error, float(slopes.errors(_LEVEL).median()))
        errors[threat.norm] = error
        # A plainly trained model can be as rugged, but its gradients break nearly every image.
        if error > _POOR and not warnings and slopes.survivors(threat) >= _FEWEST_SURVIVORS:
            warnings.append(
                f"The model's gradient is a poor guide to its outputs at the {threat.label} radius "
                f"(error {error:.2f}). {_ADVICE}"
            )
        if not warnings and _points_backwards(slopes, threat):
            warnings.append(
                f"At the {threat.label} radius, a step against the model's gradient breaks more "
                f"images than a step along it, as when its logits are altered on purpose. {_ADVICE}"
            )
    return GradientCheck(errors=errors, warnings=warnings)


def _points_backwards(slopes: Slopes, threat: Threat) -> bool:
    """An exact gradient can still lead away from the boundary, which only decisions reveal."""
    along, against = (slopes.changed_classes(threat, sign) for sign in (1, -1))
    return int((against & ~along).sum()) >= max(_FEWEST_REVERSED, int((along & ~against).sum()) + 1)


def has_zero_gradient(model: Model, images: Tensor, labels: Tensor, batch_size: int) -> bool:
    """Whether the margin has no gradient at all at one of these images."""
    return bool(len(images)) and not all(
        input_gradient(model, batch, partial(margin, labels=own))[1].flatten(1).any(1).all()
        for batch, own in zip(images.split(batch_size), labels.split(batch_size), strict=True)
    )
