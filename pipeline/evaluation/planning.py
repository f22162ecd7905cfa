"""From a request to a plan. Every refusal comes before anything is written."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from pipeline.artifacts.evaluations import (
    DataInfo,
    EvaluationFolder,
    ModelInfo,
    Perceptual,
    Plan,
)
from pipeline.artifacts.runs import RunFolder
from pipeline.attacks.perceptual import PPGD_STEPS
from pipeline.config.evaluation import Request, default_chunk_size
from pipeline.config.names import anchored
from pipeline.config.radii import check_radii_fit, radii_for
from pipeline.data.dataset import Dataset, held_out_images
from pipeline.data.opening import open_dataset
from pipeline.errors import InputError
from pipeline.evaluation.deepening import continuing, deepened
from pipeline.evaluation.guards import PROBE_IMAGES, check_model
from pipeline.evaluation.metered import evaluating
from pipeline.models.classifier import Classifier
from pipeline.models.features import open_lpips_network, with_feature_maps
from pipeline.models.outside import KeptLogits, describe, logits_for, open_model

log = logging.getLogger(__name__)

CURVE_IMAGES = 100
PPGD_BOUND = 0.5


@dataclass(frozen=True)
class Job:
    plan: Plan
    model: nn.Module
    dataset: Dataset
    device: torch.device
    yardstick: nn.Module | None  # PPGD's, unless it is the model itself

    def test_images(self, span: range) -> tuple[Tensor, Tensor]:
        return held_out_images(self.dataset, "test", span, self.device)

    def default_folder(self) -> Path:
        """Inside the run, under a name that differs whenever the verdicts may."""
        plan = self.plan
        run = RunFolder(Path(plan.model.source))
        if not run.exists():
            raise InputError("A model that is not a run needs --out, a folder for its evaluation.")
        return run.evaluations / f"{plan.suite_name}-{plan.images}-{plan.digest()[:8]}"


def open_job(request: Request, device: torch.device, pinned: Path | None = None) -> Job:
    """`pinned` is a copy of the run's weights, to use in place of those that it has now."""
    if request.deepen:
        request = continuing(request, EvaluationFolder(request.deepen))
    model, info = open_model(request.model, request.weights, device, pinned)
    source, dataset = (
        (request.data, open_dataset(request.data)) if request.data else _trained_on(info)
    )
    description, available = dataset.description, dataset.description.sizes["test"]
    data = DataInfo(
        name=description.name,
        source=str(source.resolve()),
        fingerprint=description.fingerprint,
        classes=description.classes,
    )
    probe, _ = held_out_images(dataset, "test", range(min(PROBE_IMAGES, available)), device)
    model = _with_the_data_classes(model, info, data, probe)
    plan = make_plan(request, model, info, data, probe, request.count_images(available))
    plan, yardstick = add_ppgd(plan, request, model, probe)
    if request.deepen:
        plan = deepened(plan, EvaluationFolder(request.deepen))
    return Job(plan, model, dataset, device, yardstick)


def make_plan(
    request: Request, model: nn.Module, info: ModelInfo, data: DataInfo, probe: Tensor, images: int
) -> Plan:
    """Fill in the defaults, and check the model on the `probe` images."""
    radii = request.threats or (info.recipe.radii if info.recipe else None)
    if radii is None:
        if probe.shape[1:] not in ((3, 32, 32), (3, 224, 224)):
            raise InputError(
                "The paper's radii are for 32×32 and 224×224 images. Name threats, such as "
                "linf=4/255."
            )
        radii = radii_for(probe.shape[1:])
    check_radii_fit(radii, probe.shape[1:])
    with evaluating(model, probe.device):
        logits = check_model(model, probe, len(data.classes))
    chunk_size = request.chunk_size or default_chunk_size(probe.shape[1:])
    curve_images = CURVE_IMAGES if request.curve_images is None else request.curve_images
    return Plan(
        model=info,
        data=data,
        images=images,
        radii=radii,
        suite=request.suite,
        seed=request.seed,
        chunk_size=chunk_size,
        batch_size=min(request.batch_size or chunk_size, chunk_size),
        curve_images=min(curve_images, images),
        save_adversarials=request.save_adversarials,
        first_logits=logits[:4, :10].flatten().tolist(),
    )


def add_ppgd(
    plan: Plan, request: Request, model: nn.Module, probe: Tensor
) -> tuple[Plan, nn.Module | None]:
    """The plan with PPGD if that is asked for, and the network that measures its distance."""
    if not request.yardstick:
        return plan, None
    source = anchored(request.yardstick, Path())
    if yardstick := open_lpips_network(source):
        yardstick.to(probe.device)
    with evaluating(yardstick or model, probe.device) as metered:
        try:
            with_feature_maps(metered.module, metered, probe[:1])
        except RuntimeError as error:
            raise InputError(f"--ppgd-network {source} fails on these images: {error}") from None
    is_file = Path(source).is_absolute()
    settings = Perceptual(
        network=f"alexnet ({Path(source).name})" if is_file else source,
        source=source,
        weights_sha256=describe(yardstick, "", "").weights_sha256 if yardstick else None,
        bound=request.ppgd_bound or PPGD_BOUND,
        steps=PPGD_STEPS,
    )
    return plan.model_copy(update={"ppgd": settings}), yardstick


def _with_the_data_classes(
    model: nn.Module, info: ModelInfo, data: DataInfo, probe: Tensor
) -> nn.Module:
    if isinstance(model, Classifier) and model.blueprint.image_shape != probe.shape[1:]:
        _, height, width = model.blueprint.image_shape
        log.warning(f"The model was trained at {width}×{height}, and its radii are for that size.")
    if info.classes == data.classes:
        return model
    with evaluating(model, probe.device):
        outputs = check_model(model, probe, classes=2).shape[1]
    places = logits_for(data.classes, info, outputs)
    if not places:
        return model
    log.info("Keeping the logits of the data's %d classes, of %d.", len(places), outputs)
    return KeptLogits(model, torch.tensor(places, device=probe.device))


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
