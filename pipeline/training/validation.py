"""Accuracy on the validation split under a short multi-step attack, shared out over the ranks."""

import itertools
from collections.abc import Sequence

import torch
from torch import nn

from pipeline.attacks.fast import quick_attack
from pipeline.config.evaluation import default_chunk_size
from pipeline.data.dataset import Dataset, held_out_images
from pipeline.errors import Stopped
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.verifier import Verifier
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.threats import Threat


def validate(
    model: nn.Module,
    dataset: Dataset,
    images: int,
    threats: Sequence[Threat],
    world: World,
    stop: StopRequest,
) -> dict[str, float] | None:
    """Clean, per-threat and union accuracy; None if a request to stop cut it short."""
    # Parts are large, as each ends in many steps on a few images. Their size is fixed, so that the
    # figures do not depend on the number of ranks.
    batch_size = default_chunk_size(dataset.description.image_shape)
    parts = [slice(start, start + 2 * batch_size) for start in range(0, images, 2 * batch_size)]
    tasks = list(itertools.product(enumerate(threats, start=1), parts))
    verdicts, stopped = torch.zeros(1 + len(threats), images, dtype=torch.int64), False
    try:
        with evaluating(model, world.device, stop.check) as metered:
            for (row, threat), part in tasks[world.rank :: world.size]:
                batch = held_out_images(dataset, "validation", range(images)[part], world.device)
                trial = Verifier(metered, *batch, batch_size)
                verdicts[0, part] = clean = trial.clean()
                verdicts[row, part] = trial.attack(quick_attack, threat, clean)[0]
    except Stopped:
        stopped = True
    if world.any(stopped):
        return None
    right = world.sum(verdicts).bool()
    names = ["clean", *(threat.norm for threat in threats), "union"]
    rows = zip(names, [*right, right.all(0)], strict=True)
    return {name: int(row.sum()) / images for name, row in rows}
