"""Measuring a model's behaviour: its logits and input gradients on a few fixed images.

Stored records are compared with new ones, so the images and projections here must never change.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline.artifacts.behaviour import Behaviour

_IMAGES = 6
_PROJECTIONS = 12


def measure_behaviour(
    model: Callable[[Tensor], Tensor], image_shape: Sequence[int], device: torch.device
) -> Behaviour:
    """The caller puts the model in evaluation mode and in float32."""
    random = np.random.RandomState(0)  # NumPy promises that this stream is the same everywhere.

    def uniform(*shape: int) -> Tensor:
        return torch.tensor(random.uniform(-1, 1, shape), dtype=torch.float32)

    def projected(rows: Tensor) -> list[list[float]]:
        rows = rows.detach().flatten(1).nan_to_num(0, 0, 0).cpu().double()
        return (rows @ uniform(rows.shape[1], _PROJECTIONS).double()).tolist()

    # Smooth patches with fine noise on them, which reach both ends of [0, 1] as photographs do.
    patches = torch.nn.functional.interpolate(
        uniform(_IMAGES, image_shape[0], 5, 5), tuple(image_shape[1:]), mode="bilinear"
    )
    images = (0.5 + 0.6 * patches + 0.1 * uniform(_IMAGES, *image_shape)).clamp(0, 1)
    images = images.to(device).requires_grad_()
    with torch.enable_grad():
        # Compressed, so that the huge logit of a masked class does not hide the others.
        logits = model(images.clone()).nan_to_num(0, 0, 0).clamp(-1e15, 1e15).asinh()
        total = (logits * uniform(*logits.shape).to(device)).sum() + 0 * images.sum()
        (gradients,) = torch.autograd.grad(total, images)
    return Behaviour(outputs=projected(logits), gradients=projected(gradients))
