"""Evaluation from Python."""

import itertools
import warnings
from collections.abc import Mapping

import numpy as np
import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn

from pipeline.artifacts.evaluations import Arrays, DataInfo, Results
from pipeline.artifacts.tensors import tensor_digest
from pipeline.config.documents import check
from pipeline.config.evaluation import Request
from pipeline.errors import InputError
from pipeline.evaluation.aggregate import summarise
from pipeline.evaluation.chunk import score_chunk
from pipeline.evaluation.guards import PROBE_IMAGES, check_images
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.planning import add_ppgd, make_plan
from pipeline.models.outside import describe
from pipeline.runtime.progress import progress


class Evaluation(Results):
    """What `results.json` holds, and the columns of `per_image.csv` as arrays."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    per_image: Arrays = Field(exclude=True, repr=False)


def evaluate(
    model: nn.Module,
    images: Tensor | np.ndarray,
    labels: Tensor | np.ndarray,
    threats: Mapping[str, float | str] | None = None,
    suite: str = "standard",
    *,
    seed: int = 0,
    chunk_size: int | None = None,
    batch_size: int | None = None,
    ppgd: str | None = None,
    ppgd_bound: float | None = None,
) -> Evaluation:
    """Clean, per-threat and union accuracy of a model from images in [0, 1] to logits.

    `images` has shape (count, channels, height, width), and goes to the model's device a chunk at
    a time. `threats` gives a radius for each norm, as in `{"linf": 8 / 255, "l1": 12}`; for 32×32
    and 224×224 images the default is the paper's three. `ppgd` adds the perceptual attack, and
    names the network that measures its distance: `alexnet`, `timm:NAME` or `self`. The model is
    evaluated in evaluation mode and is left as it was.

    Input that would make the figures meaningless raises `ValueError`.
    """
    settings: dict[str, object] = {
        "threats": threats,
        "suite": suite,
        "seed": seed,
        "curve_images": 0,
    }
    settings |= {"chunk_size": chunk_size, "batch_size": batch_size}
    settings |= {"ppgd_network": ppgd, "ppgd_bound": ppgd_bound}
    request = check(Request, settings, "evaluate")
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is a {type(model).__name__}. Wrap it in a torch.nn.Module.")
    images, labels = torch.as_tensor(images).detach(), torch.as_tensor(labels)
    check_images(images)
    if labels.shape != images.shape[:1] or labels.is_floating_point() or labels.min() < 0:
        raise InputError(f"The labels should be {len(images)} class numbers, one for each image.")
    device = next(itertools.chain(model.parameters(), model.buffers(), [images])).device

    def on_device(span: range) -> tuple[Tensor, Tensor]:
        rows = slice(span.start, span.stop)
        pixels = images[rows].to(
            device, torch.float32, memory_format=torch.contiguous_format, copy=True
        )
        return pixels, labels[rows].to(device, torch.int64, copy=True)

    data = DataInfo(
        name="given",
        source="",
        fingerprint=tensor_digest({"images": images, "labels": labels}),
        classes=[str(label) for label in range(int(labels.max()) + 1)],
    )
    info, probe = describe(model, type(model).__name__, ""), on_device(range(PROBE_IMAGES))[0]
    plan, chunks = make_plan(request, model, info, data, probe, len(images)), []
    plan, yardstick = add_ppgd(plan, request, model, probe)
    with evaluating(model, device) as metered, progress("Chunk", 0, plan.chunks) as update:
        for index in range(plan.chunks):
            chunks.append(
                score_chunk(metered, *on_device(plan.span(index)), plan, index, yardstick)
            )
            update(index + 1, "")
    results, verdicts = summarise(plan, chunks)
    for warning in results.warnings:
        warnings.warn(warning, stacklevel=2)
    return Evaluation(**dict(results), per_image=verdicts)
