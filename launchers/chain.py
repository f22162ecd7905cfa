"""The stages that a command asks for, and which of them are still to do. Nothing is written."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from launchers.check import FINDINGS
from launchers.cluster import Cluster
from launchers.records import LaunchFolder, Stage
from pipeline.artifacts.checkpoints import has_checkpoint
from pipeline.artifacts.evaluations import PLAN_FILE, EvaluationFolder
from pipeline.artifacts.files import LAUNCH_FOLDER, check_folder, write_text
from pipeline.artifacts.runs import RunFolder
from pipeline.config.evaluation import Request, default_chunk_size
from pipeline.config.model import ModelSettings
from pipeline.config.recipe import Recipe
from pipeline.data.dataset import Dataset
from pipeline.data.opening import open_dataset
from pipeline.data.store.reading import Store, require_ffcv
from pipeline.errors import InputError
from pipeline.evaluation.pinning import find_job, start_job
from pipeline.models.features import open_lpips_network
from pipeline.models.permissions import remember
from pipeline.reporting.report import PAGE
from pipeline.threats import check_radii
from pipeline.training.plan import plan_training

log = logging.getLogger("pipeline.launch")


@dataclass(frozen=True)
class Chain:
    out: Path
    stages: Sequence[Stage]
    write_inputs: Callable[[], None] = field(default=lambda: None)


def training_chain(
    recipes: Mapping[str, Recipe], data: Path, out: Path, request: Request, cluster: Cluster
) -> Chain:
    """For each recipe, by the name of its folder in `out`: train, evaluate. Then one report."""
    out, data, dataset = out.resolve(), data.resolve(), _checked_data(data)
    description, stages = dataset.description, list[Stage]()
    if is_sweep := "" not in recipes:
        if RunFolder(out).exists():
            raise InputError(f"{out} holds one run. Give a sweep another --out.")
        check_folder(out, LAUNCH_FOLDER, "a sweep")
    check_radii(request.threats or {}, description.image_shape)
    images = request.count_images(description.sizes["test"])
    chunks = math.ceil(images / (request.chunk_size or default_chunk_size(description.image_shape)))
    files, checked = {}, list[ModelSettings]()
    for name, recipe in recipes.items():
        run = RunFolder(out / name)
        plan = plan_training(recipe, dataset, cluster.train.ranks, run)
        fitted = plan.recipe
        for remark in plan.remarks():
            log.warning(remark)
        # A run may start from the weights of one before it.
        sources = [stage.name for stage in stages if stage.output == recipe.model.weights]
        if fitted.model not in checked:
            plan.first_model(with_weights=not (sources or has_checkpoint(run.checkpoints)))
            checked.append(fitted.model)
        recipe_file = LaunchFolder.inside(out).path / "recipes" / f"{name or 'recipe'}.yaml"
        files[recipe_file] = recipe.to_yaml()
        train = Stage(
            name=f"train {name}".strip(),
            kind="train",
            title=run.path.name,
            words=[str(recipe_file), f"--data={data}", f"--out={run.path}"],
            finished=run.is_finished() and run.record().saved_step >= plan.total_steps,
            needs=sources,
            data=str(data),
            data_fingerprint=description.fingerprint,
            output=str(run.path),
        )
        folder = EvaluationFolder(run.evaluations / _evaluation_name(request, images))
        of_run = request.model_copy(update={"model": str(run.path), "data": data})
        evaluate = _evaluation_stage(of_run, folder, chunks, description.fingerprint, cluster)
        named = {"name": f"evaluate {name}".strip(), "title": train.title, "needs": [train.name]}
        stages += [train, evaluate.model_copy(update=named)]
    report = _report_stage(out, stages)
    if not is_sweep:
        report.needs = ["train"]

    def write_inputs() -> None:
        for path, text in files.items():
            write_text(path, text)
        for model in checked:
            remember(model.name, model.args)
        if request.yardstick:
            open_lpips_network(request.yardstick)  # Fetched here, as nodes may have no network.

    return Chain(out, [*stages, report], write_inputs)


def evaluation_chain(request: Request, out: Path | None, cluster: Cluster) -> Chain:
    """The plan is fixed now. A run's weights are kept; any other model that changes is refused."""
    job, folder = find_job(request, out and out.resolve(), torch.device("cpu"))
    plan = job.plan
    check_folder(folder.path, PLAN_FILE, "an evaluation")
    folder.check_accepts(plan)
    absolute = {
        "model": plan.model.source,
        "data": Path(plan.data.source),
        "ppgd_network": plan.ppgd and plan.ppgd.source,
        "deepen": request.deepen and request.deepen.resolve(),
    }
    stage = _evaluation_stage(
        request.model_copy(update=absolute), folder, plan.chunks, plan.data.fingerprint, cluster
    )
    return Chain(
        folder.path, [stage, _report_stage(folder.path, [stage])], lambda: start_job(job, folder)
    )


def check_chain(out: Path) -> Chain:
    out = out.resolve()
    check_folder(out, FINDINGS, "a check's folder")
    stage = Stage(
        name="check", kind="check", title=out.name, words=[str(out)], output=str(out / FINDINGS)
    )
    return Chain(out, [stage], lambda: write_text(out / FINDINGS, ""))


def _checked_data(data: Path) -> Dataset:
    dataset = open_dataset(data)
    if isinstance(dataset, Store):
        require_ffcv()
        dataset.verified()
    return dataset


def _evaluation_name(request: Request, images: int) -> str:
    others = request.model_dump_json(exclude={"suite", "images", "data"}, exclude_defaults=True)
    suffix = "" if others == "{}" else f"-{hashlib.sha256(others.encode()).hexdigest()[:8]}"
    return f"{request.suite}-{images}{suffix}"


def _evaluation_stage(
    request: Request, folder: EvaluationFolder, chunks: int, fingerprint: str, cluster: Cluster
) -> Stage:
    words = [f"--out={folder.path}"]
    for key, value in request.model_dump(exclude_defaults=True).items():
        option = f"--{key.replace('_', '-')}"
        if key == "threats":
            words += [f"--threat={norm}={radius!r}" for norm, radius in value.items()]
        else:
            words.append(option if value is True else f"{option}={value}")
    shards = min(cluster.shards, chunks)
    to_do = sorted({chunk % shards for chunk in folder.missing(range(chunks))})
    return Stage(
        name="evaluate",
        kind="evaluate",
        title=folder.path.name,
        words=words,
        finished=not to_do,
        shards=shards,
        shards_to_do=to_do,
        data=str(request.data),
        data_fingerprint=fingerprint,
        output=str(folder.path),
    )


def _report_stage(out: Path, stages: Sequence[Stage]) -> Stage:
    """It follows the shards however they end, so that it can say which chunks are missing."""
    evaluations = [stage for stage in stages if stage.kind == "evaluate"]
    page, launch = out / "report" / PAGE, LaunchFolder.inside(out)
    words = [str(page.parent), *(stage.output for stage in evaluations)]
    results = [EvaluationFolder(Path(stage.output)).results_file for stage in evaluations]
    up_to_date = (
        all(stage.finished for stage in stages)
        and all(path.exists() for path in (page, launch.submission_file, *results))
        and all(page.stat().st_mtime >= path.stat().st_mtime for path in results)
        and launch.submission().stages[-1].words == words
    )
    return Stage(
        name="report",
        kind="report",
        title=out.name,
        words=words,
        finished=up_to_date,
        follows=[stage.name for stage in evaluations],
        output=str(page),
    )
