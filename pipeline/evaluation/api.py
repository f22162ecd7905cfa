"""Evaluation from Python."""

import hashlib
import html
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn
from torch.utils.data import Dataset

from pipeline.artifacts.evaluations import Arrays, Chunk, DataInfo, Results
from pipeline.artifacts.seen import SeenImages
from pipeline.attacks.suites import Suite
from pipeline.config.documents import check
from pipeline.config.radii import usual_radii
from pipeline.config.values import format_radius
from pipeline.data.images.digests import image_digests
from pipeline.errors import InputError
from pipeline.evaluation.aggregate import breaking_radii, summarise
from pipeline.evaluation.batches import (
    Batch,
    classes_of,
    count_of,
    in_chunks,
    is_array,
    read_batches,
)
from pipeline.evaluation.chunk import ChunkScorer
from pipeline.evaluation.classes import with_classes
from pipeline.evaluation.doubts import collected_warnings
from pipeline.evaluation.gradients import CHECKED_IMAGES, check_gradients
from pipeline.evaluation.guards import check_model
from pipeline.evaluation.jobs import seen_in
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.planning import make_plan
from pipeline.evaluation.request import Request
from pipeline.models.classifier import with_plain_logits
from pipeline.models.outside import describe
from pipeline.runtime.progress import progress


class Evaluation(Results):
    """What `results.json` holds, with the columns of `per_image.csv` as arrays."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    per_image: Arrays = Field(exclude=True, repr=False)
    breaking_radius: Arrays = Field(exclude=True, repr=False)  # for threats with several radii
    # By threat, a row for each image: attacked if it was broken, and otherwise as it was given.
    adversarials: dict[str, Tensor] | None = Field(exclude=True, repr=False)

    def _repr_html_(self) -> str:
        """The table that a notebook shows."""
        figures = {"Clean": self.clean, "Union": self.union, "Average": self.average}
        for threat in self.threats.values():
            outside = "" if threat.in_union else ", outside the union"
            radius = "" if threat.smaller_than else f" {format_radius(threat.radius)}"
            figures[f"{threat.label}{radius}{outside}"] = threat.accuracy
        if self.autoattack and self.suite != "standard":
            figures["Union under AutoAttack alone"] = self.autoattack.union
        caption = f"{self.model.name} on {self.images:,} images, under the {self.suite} suite"
        headings = "".join(f"<th>{html.escape(name)}</th>" for name in figures)
        cells = "".join(f"<td>{figure:.1%}</td>" for figure in figures.values())
        notes = "".join(f"<p><b>Warning.</b> {html.escape(text)}</p>" for text in self.warnings)
        return (
            f"<table><caption>{html.escape(caption)}</caption>"
            f"<thead><tr>{headings}</tr></thead><tbody><tr>{cells}</tr></tbody></table>{notes}"
        )


def evaluate(
    model: nn.Module,
    images: Tensor | np.ndarray | Dataset | Iterable[Any],
    labels: Tensor | np.ndarray | None = None,
    threats: Mapping[Any, float | str | Sequence[float | str]] | None = None,
    suite: str | type[Suite] = "both",
    *,
    seed: int = 0,
    chunk_size: int | None = None,
    batch_size: int | None = None,
    ppgd: str | None = None,
    ppgd_bound: float | None = None,
    return_adversarials: bool = False,
) -> Evaluation:
    """Clean, per-threat and union accuracy of a model from images in [0, 1] to logits.

    `images` is an array of shape (count, channels, height, width), with its `labels`; or it is a
    `Dataset` or a `DataLoader` of (image, label). It goes to the model's device a chunk at a time.
    `threats` gives a radius for each threat, as in `{"linf": 8 / 255, "l1": 12}`; for 32×32 and
    224×224 images the default is the paper's three. A threat or a suite of your own is named by
    its class, or as on the command line. `ppgd` adds the perceptual attack, and names the network
    that measures its distance: `alexnet`, `timm:NAME` or `self`. The model is evaluated in
    evaluation mode, and is left as it was.

    Input that would make the figures meaningless raises `ValueError`.
    """
    if labels is not None and isinstance(images, list | tuple):
        images = np.stack(images)
    if not is_array(images) and labels is not None:
        raise InputError(
            "A Dataset or a DataLoader has its own labels. Give the arguments after it by name, "
            "as in threats={...}."
        )
    if isinstance(threats, Mapping):
        threats = {_name_of(threat): radius for threat, radius in threats.items()}
    settings = {
        "threats": threats,
        "suite": _name_of(suite),
        "seed": seed,
        "chunk_size": chunk_size,
        "batch_size": batch_size,
        "curve_images": 0,
        "ppgd_network": ppgd,
        "ppgd_bound": ppgd_bound,
        "save_adversarials": return_adversarials,
    }
    request = check(Request, settings, "evaluate")
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is a {type(model).__name__}. Wrap it in a torch.nn.Module.")
    batches = read_batches(images, labels)
    result = _evaluate(model, batches, count_of(images), classes_of(images), request)
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=2)
    return result


def _evaluate(
    model: nn.Module,
    batches: Iterator[Batch],
    count: int | None,
    classes: list[str],
    request: Request,
) -> Evaluation:
    info = describe(model, type(model).__name__, "")
    with collected_warnings() as doubts:
        batches = in_chunks(batches, CHECKED_IMAGES)
        if not (first := next(batches, None)):
            raise InputError("The data has no images.")
        device = next(itertools.chain(model.parameters(), model.buffers(), first)).device
        first_images, model = first[0].to(device), with_plain_logits(model)
        with evaluating(model, device) as metered:
            outputs = check_model(metered, first_images, classes=2).shape[1]
        names = classes or [str(number) for number in range(outputs)]
        model = with_classes(model, info, names, first_images)
        defaults = {} if request.names_the_union() else usual_radii(first_images.shape[1:])
        data = DataInfo(name="given", source="", fingerprint="", classes=names)
        plan, searches = make_plan(
            request, request.threat_radii(defaults), model, info, data, first_images, count or 0
        )
    chunks: list[Chunk] = []
    seen = seen_in(model)
    digest, attacked = hashlib.sha256(), {name: list[Tensor]() for name in plan.threats}
    total = math.ceil((count or 0) / plan.chunk_size)
    with (
        evaluating(model, device) as metered,
        progress("Chunk", 0, total, visible=total > 0) as update,
    ):
        threats = [searches[name].threat for name in plan.radii]
        gradients = check_gradients(metered, first_images, threats, plan.batch_size)
        for images, labels in in_chunks(itertools.chain([first], batches), plan.chunk_size):
            if labels.max() >= len(names):
                raise InputError(
                    f"There is a label {labels.max()}, but the model has {outputs} output(s) for "
                    f"{len(names)} classes. Check that the model and the data belong together."
                )
            for image, label in zip(images.cpu(), labels.cpu(), strict=True):
                digest.update(image.numpy().tobytes() + label.numpy().tobytes())
            doubts += _overlap(seen, images)
            batch = images.to(device), labels.to(device)
            chunks.append(ChunkScorer(metered, *batch, plan, len(chunks)).score(searches))
            for name in attacked if request.save_adversarials else ():
                attacked[name].append(_take_adversarials(chunks[-1], name, images))
            update(len(chunks), "")
    read = {
        "images": sum(len(chunk.arrays["label"]) for chunk in chunks),
        "data": data.model_copy(update={"fingerprint": digest.hexdigest()}),
    }
    plan = plan.model_copy(update=read | {"warnings": doubts})
    results, verdicts = summarise(plan, chunks, gradients)
    adversarials = {name: torch.cat(parts) for name, parts in attacked.items() if parts}
    return Evaluation(
        **dict(results),
        per_image=verdicts,
        breaking_radius=breaking_radii(plan, verdicts),
        adversarials=adversarials or None,
    )


def _overlap(seen: SeenImages | None, images: Tensor) -> list[str]:
    """A warning and no refusal, as a caller may well mean to measure the training accuracy."""
    if seen is None:
        return []
    digests = image_digests(
        (images * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    )
    uses = zip(("trained", "validated"), seen.digests(), strict=True)
    return [
        f"The model was {use} on some of these images, so the figures overstate its test accuracy."
        for use, known in uses
        if np.isin(digests, known).any()
    ]


def _take_adversarials(chunk: Chunk, name: str, images: Tensor) -> Tensor:
    attacked, wrong = images.to("cpu", copy=True), torch.tensor(~chunk.arrays[f"right/{name}"])
    attacked[wrong] = torch.from_numpy(chunk.arrays.pop(f"adversarial/{name}"))
    return attacked


def _name_of(component: object) -> object:
    is_class = isinstance(component, type)
    return f"{component.__module__}:{component.__name__}" if is_class else component  # type: ignore[attr-defined]
