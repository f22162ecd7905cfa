"""Opening the model and the data that a request names."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from pipeline.artifacts.evaluations import DataInfo, EvaluationFolder, ModelInfo, Plan
from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.seen import SeenImages
from pipeline.config.radii import usual_radii
from pipeline.data.dataset import Dataset, Description, held_out_images
from pipeline.data.opening import open_dataset
from pipeline.data.seen import check_unseen, seen_by
from pipeline.errors import InputError
from pipeline.evaluation.classes import with_classes
from pipeline.evaluation.deepening import continuing, deepened
from pipeline.evaluation.doubts import collected_warnings
from pipeline.evaluation.gradients import CHECKED_IMAGES
from pipeline.evaluation.planning import Search, make_plan
from pipeline.evaluation.request import Request
from pipeline.evaluation.trust import check_threat_trusted, trust
from pipeline.models.classifier import Classifier
from pipeline.models.outside import open_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """An evaluation that is ready to run."""

    plan: Plan
    request: Request  # with the model, the data and the threats named in full
    model: nn.Module
    searches: dict[str, Search]  # by column
    dataset: Dataset
    first_images: Tensor  # those on which the model is checked, whatever --images says

    @property
    def device(self) -> torch.device:
        return self.first_images.device

    def test_images(self, span: range) -> tuple[Tensor, Tensor]:
        return held_out_images(self.dataset, "test", span, self.device)


def open_job(request: Request, device: torch.device, snapshot: Path | None = None) -> Job:
    """`snapshot` is a copy of the run's weights, to use in place of those that it has now."""
    base = request.deepen and EvaluationFolder(request.deepen)
    if base:
        request = continuing(request, base)
    with collected_warnings() as warnings:
        dataset = request.data and open_dataset(request.data)
        sizes = _sizes(dataset.description) if dataset else {}
        model, info = open_requested_model(request, device, snapshot, **sizes)
        source, dataset = (request.data, dataset) if request.data and dataset else _trained_on(info)
        description = dataset.description
        data = DataInfo(
            name=description.name,
            source=str(source.resolve()),
            fingerprint=description.fingerprint,
            classes=description.classes,
            test_images=description.sizes["test"],
        )
        origin = request.checkpoint or Path(info.source)
        for doubt in check_unseen(seen_by(origin, info.seen or seen_in(model), dataset), dataset):
            log.warning("%s", doubt)
        count = request.count_images(description.sizes["test"])
        first = range(min(CHECKED_IMAGES, description.sizes["test"]))
        images, _ = held_out_images(dataset, "test", first, device)
        _check_size(model, description.image_shape)
        model = with_classes(model, info, data.classes, images)
        defaults = {} if request.names_the_union() else _default_radii(info, description)
        radii = request.threat_radii(defaults)
        plan, searches = make_plan(request, radii, model, info, data, images, count)
    plan = plan.model_copy(update={"warnings": warnings})
    in_full = request.model_copy(update={"model": info.source, "data": source, "threats": radii})
    trust(in_full)
    return Job(deepened(plan, base) if base else plan, in_full, model, searches, dataset, images)


def open_requested_model(
    request: Request, device: torch.device, snapshot: Path | None = None, **sizes: int
) -> tuple[nn.Module, ModelInfo]:
    """`sizes` are the data's `classes` and `channels`, where they are known."""
    model, info = open_model(
        request.model,
        request.weights,
        device,
        snapshot,
        arguments=request.model_args,
        checkpoint=request.checkpoint,
        normalize=request.normalize,
        **sizes,
    )
    named_with = {
        "arguments": request.model_args or {},
        "checkpoint": request.checkpoint and str(request.checkpoint),
        "normalize": request.normalize,
        "unfinished": info.unfinished or snapshot is not None,
    }
    return model, info.model_copy(update=named_with)


def seen_in(model: nn.Module) -> SeenImages | None:
    """The record of training images that `load_model` left on the model or on a part of it."""
    records = (getattr(module, "seen", None) for module in model.modules())
    return next((record for record in records if isinstance(record, SeenImages)), None)


def _sizes(description: Description) -> dict[str, int]:
    return {"classes": len(description.classes), "channels": description.image_shape[0]}


def _default_radii(info: ModelInfo, description: Description) -> dict[str, float]:
    if not info.recipe:
        return description.radii or usual_radii(description.image_shape)
    for name, radius in info.recipe.radii.items():
        check_threat_trusted(name, radius, f"The recipe of {info.name}")
    return info.recipe.radii


def _check_size(model: nn.Module, image_shape: Sequence[int]) -> None:
    if isinstance(model, Classifier) and model.blueprint.image_shape[1:] != image_shape[1:]:
        _, height, width = model.blueprint.image_shape
        log.warning(f"The model was trained at {width}×{height}, and its radii are for that size.")


def _trained_on(info: ModelInfo) -> tuple[Path, Dataset]:
    run = RunFolder(Path(info.source))
    if not run.exists():
        raise InputError("A model that is not a run needs --data, the images to score it on.")
    record = run.record()
    path = Path(record.data_path)
    dataset = open_dataset(path) if path.exists() else None
    if dataset is None or dataset.description.fingerprint != record.data_fingerprint:
        raise InputError(f"The run's data is no longer at {path}. Say where it is with --data.")
    return path, dataset
