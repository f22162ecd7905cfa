"""Accuracy on the validation split under a short multi-step attack, shared out over the ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pipeline.attacks.fast import quick_attack
from pipeline.data.dataset import Dataset, to_unit_range
from pipeline.errors import Stopped
from pipeline.evaluation.judge import check_allowed, is_right
from pipeline.runtime.precision import exact_float32
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.threats import Threat

# Fixed, so that the figures do not depend on the number of ranks.
CHUNK = 125


def validate(
    model: nn.Module,
    dataset: Dataset,
    images: int,
    threats: Sequence[Threat],
    world: World,
    stop: StopRequest,
) -> dict[str, float] | None:
    """Clean, per-threat and union accuracy; None if a request to stop cut it short."""

    def stoppable(batch: Tensor) -> Tensor:
        stop.check()
        return model(batch)

    names = ["clean", *(threat.norm for threat in threats), "union"]
    counts, stopped = torch.zeros(len(names), dtype=torch.int64), False
    try:
        with exact_float32(world.device):
            for start in range(world.rank * CHUNK, images, world.size * CHUNK):
                pixels, labels = dataset.held_out(
                    "validation", range(images)[start : start + CHUNK]
                )
                clean, labels = to_unit_range(pixels.to(world.device)), labels.to(world.device)
                right = [is_right(stoppable, clean, labels, CHUNK)]
                for threat in threats:
                    attacked = quick_attack(stoppable, clean, labels, threat, CHUNK)
                    check_allowed(clean, attacked, threat.norm, threat.radius)
                    right.append(right[0] & is_right(stoppable, attacked, labels, CHUNK))
                counts += torch.stack([*right, torch.stack(right).all(0)]).sum(1).cpu()
    except Stopped:
        stopped = True
    if world.any(stopped):
        return None
    return {name: int(count) / images for name, count in zip(names, world.sum(counts), strict=True)}
