"""Accuracy on the validation split under a short multi-step attack, shared out over the ranks."""

from collections.abc import Sequence

import torch
from torch import nn

from pipeline.attacks.fast import quick_attack
from pipeline.data.dataset import Dataset, held_out_images
from pipeline.errors import Stopped
from pipeline.evaluation.judge import Trial
from pipeline.evaluation.metered import evaluating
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

    names = ["clean", *(threat.norm for threat in threats), "union"]
    counts, stopped = torch.zeros(len(names), dtype=torch.int64), False
    try:
        with evaluating(model, world.device, stop.check) as metered:
            for start in range(world.rank * CHUNK, images, world.size * CHUNK):
                span = range(images)[start : start + CHUNK]
                trial = Trial(
                    metered, *held_out_images(dataset, "validation", span, world.device), CHUNK
                )
                clean = trial.clean()
                right = [trial.attack(quick_attack, threat, clean)[0] for threat in threats]
                counts += torch.stack([clean, *right, torch.stack(right).all(0)]).sum(1).cpu()
    except Stopped:
        stopped = True
    if world.any(stopped):
        return None
    return {name: int(count) / images for name, count in zip(names, world.sum(counts), strict=True)}
