"""From a request to a plan. Every refusal comes before anything is written."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from pipeline.artifacts.evaluations import Base, DataInfo, EvaluationFolder, ModelInfo, Plan
from pipeline.artifacts.runs import RunFolder
from pipeline.config.evaluation import Request, default_chunk_size
from pipeline.config.loading import DEFAULT_RECIPE, load_recipe
from pipeline.config.values import check_radii_fit
from pipeline.data.dataset import Dataset, held_out_images
from pipeline.data.opening import open_dataset
from pipeline.errors import InputError
from pipeline.evaluation.guards import PROBE_IMAGES, check_model
from pipeline.evaluation.metered import evaluating
from pipeline.models.outside import open_model

CURVE_IMAGES = 100


@dataclass(frozen=True)
class Job:
    plan: Plan
    model: nn.Module
    dataset: Dataset
    device: torch.device

    def test_images(self, span: range) -> tuple[Tensor, Tensor]:
        return held_out_images(self.dataset, "test", span, self.device)

    def default_folder(self) -> Path:
        """Inside the run, under a name that differs whenever the verdicts may."""
        plan = self.plan
        run = RunFolder(Path(plan.model.source))
        if not run.exists():
            raise InputError("A model that is not a run needs --out, a folder for its evaluation.")
        return run.evaluations / f"{plan.suite_name}-{plan.images}-{plan.digest()[:8]}"


def open_job(request: Request, device: torch.device) -> Job:
    if request.deepen:
        request = _continuing(request, EvaluationFolder(request.deepen))
    model, info = open_model(request.model, request.weights, device)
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
    plan = make_plan(request, model, info, data, probe, request.count_images(available))
    if request.deepen:
        plan = _deepened(plan, EvaluationFolder(request.deepen))
    return Job(plan, model, dataset, device)


def make_plan(
    request: Request, model: nn.Module, info: ModelInfo, data: DataInfo, probe: Tensor, images: int
) -> Plan:
    """Fill in the defaults, and check the model on the `probe` images."""
    radii = request.threats or (info.recipe.threats if info.recipe else None)
    if radii is None:
        if probe.shape[1:] != (3, 32, 32):
            raise InputError(
                "The default radii are for 32×32 images. Name threats, such as linf=4/255."
            )
        radii = load_recipe(DEFAULT_RECIPE).threats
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


def _continuing(request: Request, folder: EvaluationFolder) -> Request:
    """What the request leaves out is as in the evaluation that it deepens."""
    folder.results()
    base = folder.plan()
    if request.suite in base.suite_name.split("+") and request.seed == base.seed:
        raise InputError(
            f"{folder.path} has had the {request.suite} suite. Use another, or another --seed."
        )
    is_run = Path(request.model or base.model.source).is_dir()
    defaults = {
        "model": base.model.source,
        "weights": base.model.weights if is_run else None,
        "data": Path(base.data.source),
        "images": base.images,
        "threats": base.radii,
        "chunk_size": base.chunk_size,
        "batch_size": base.batch_size,
        "curve_images": base.curve_images,
    }
    unset = {key: value for key, value in defaults.items() if getattr(request, key) is None}
    return request.model_copy(update=unset)


def _deepened(plan: Plan, folder: EvaluationFolder) -> Plan:
    base = folder.plan()
    same = {
        "model": plan.same_model(base),
        "data": plan.data.fingerprint == base.data.fingerprint,
        "number of images": plan.images == base.images,
        "radii": plan.radii == base.radii,
        "chunk size": plan.chunk_size == base.chunk_size,
    }
    if changed := [name for name, is_same in same.items() if not is_same]:
        raise InputError(f"Deepening {folder.path} needs its own {' and '.join(changed)}.")
    if plan.save_adversarials and not base.save_adversarials:
        raise InputError(
            f"{folder.path} kept no adversarial images. Leave out --save-adversarials."
        )
    if missing := folder.missing(range(base.chunks)):
        raise InputError(
            f"Deepening needs {folder.chunk_file(missing[0])}, which is gone. Evaluate anew."
        )
    origin = Base(source=str(folder.path.resolve()), digest=base.digest(), suite=base.suite_name)
    return plan.model_copy(update={"deepens": origin})
