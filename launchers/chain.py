"""The stages that a command asks for, and which of them are still to do."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from launchers.check import FINDINGS
from launchers.cluster import Cluster
from launchers.records import LaunchFolder, Stage
from pipeline.artifacts.evaluations import PLAN_FILE, EvaluationFolder
from pipeline.artifacts.files import LAUNCH_FOLDER, check_folder, write_text
from pipeline.artifacts.positions import has_checkpoint, newest_step
from pipeline.artifacts.runs import RunFolder
from pipeline.config.model import ModelSettings
from pipeline.config.recipe import Recipe
from pipeline.data.dataset import Dataset
from pipeline.data.opening import open_dataset
from pipeline.data.store.reading import Store, require_ffcv
from pipeline.errors import InputError
from pipeline.evaluation.jobs import Job
from pipeline.evaluation.joining import find_job, start_job
from pipeline.evaluation.naming import default_folder
from pipeline.evaluation.request import Request
from pipeline.models.permissions import remember
from pipeline.reporting.report import PAGE
from pipeline.threats import check_radii
from pipeline.training.plan import TrainingPlan, plan_training

log = logging.getLogger("pipeline.launch")

_CPU = torch.device("cpu")  # A login node's GPUs, if it has any, are not ours to use.


@dataclass(frozen=True)
class Chain:
    """The stages for one output folder, and a function that writes the files that they need."""

    out: Path
    stages: Sequence[Stage]
    write_inputs: Callable[[], object]


def training_chain(
    recipes: Mapping[str, Recipe], data: Path, out: Path, request: Request, cluster: Cluster
) -> Chain:
    """Train and evaluate each recipe in its named folder within `out`, and then report on all."""
    out, data, dataset = out.resolve(), data.resolve(), _checked_data(data)
    if is_sweep := "" not in recipes:
        if RunFolder(out).exists():
            raise InputError(f"{out} holds one run. Give a sweep another --out.")
        check_folder(out, LAUNCH_FOLDER, "a sweep")
    check_radii(request.threats or {}, dataset.description.image_shape)
    stages, files, checked = list[Stage](), dict[Path, str](), list[ModelSettings]()
    for name, recipe in recipes.items():
        run = RunFolder(out / name)
        plan = plan_training(recipe, dataset, cluster.train.ranks, run)
        for remark in plan.remarks():
            log.warning(remark)
        # A run may start from the weights of an earlier one.
        sources = [stage.name for stage in stages if stage.output == recipe.model.weights]
        if (model := plan.recipe.model) not in checked:
            plan.first_model(with_weights=not (sources or has_checkpoint(run.checkpoints)))
            remember(model.name, model.args)
            checked.append(model)
        recipe_file = LaunchFolder.inside(out).path / "recipes" / f"{name or 'recipe'}.yaml"
        files[recipe_file] = recipe.to_yaml()
        train = Stage(
            name=f"train {name}".strip(),
            kind="train",
            title=run.path.name,
            words=[str(recipe_file), f"--data={data}", f"--out={run.path}"],
            finished=_is_trained(run, plan),
            needs=sources,
            data=str(data),
            data_fingerprint=dataset.description.fingerprint,
            output=str(run.path),
        )
        of_run = request.model_copy(update={"model": str(run.path), "data": data})
        if train.finished:
            evaluate = _stage_of_job(*find_job(of_run, None, _CPU), cluster)
        else:
            evaluate = _stage_after_training(of_run, run, plan, cluster)
        named = {"name": f"evaluate {name}".strip(), "title": train.title, "needs": [train.name]}
        stages += [train, evaluate.model_copy(update=named)]
    report = _report_stage(out, stages)
    if not is_sweep:
        report.needs = ["train"]

    def write_inputs() -> None:
        for path, text in files.items():
            write_text(path, text)
        request.fetch()

    return Chain(out, [*stages, report], write_inputs)


def evaluation_chain(request: Request, out: Path | None, cluster: Cluster) -> Chain:
    """Evaluate a model as it is now, and then report on it.

    A run that is still training has its weights copied. The jobs refuse any other model that has
    changed since.
    """
    job, folder = find_job(request, out and out.resolve(), _CPU)
    check_folder(folder.path, PLAN_FILE, "an evaluation")
    folder.check_accepts(job.plan)
    stage = _stage_of_job(job, folder, cluster)
    stages = [stage, _report_stage(folder.path, [stage])]
    return Chain(folder.path, stages, lambda: start_job(job, folder))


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


def _is_trained(run: RunFolder, plan: TrainingPlan) -> bool:
    """Whether the run has nothing left to do. If it has, it must be able to resume."""
    if run.is_finished() and run.record().saved_step >= plan.total_steps:
        return True
    if run.exists():
        run.check_nothing_is_lost(newest_step(run.checkpoints))
    return False


def _stage_of_job(job: Job, folder: EvaluationFolder, cluster: Cluster) -> Stage:
    plan = job.plan
    return _evaluation_stage(job.request, folder, plan.chunks, plan.data.fingerprint, cluster)


def _stage_after_training(
    request: Request, run: RunFolder, plan: TrainingPlan, cluster: Cluster
) -> Stage:
    """The evaluation of weights that do not exist yet."""
    description = plan.dataset.description
    folder = EvaluationFolder(default_folder(run, request, plan.recipe, description))
    images = request.count_images(description.sizes["test"])
    chunks = math.ceil(images / request.chunk_and_batch_size(description.image_shape)[0])
    # A user's own threat only runs if it is named on the command line.
    request = request.model_copy(update={"threats": request.threat_radii(plan.recipe.radii)})
    return _evaluation_stage(request, folder, chunks, description.fingerprint, cluster)


def _evaluation_stage(
    request: Request, folder: EvaluationFolder, chunks: int, fingerprint: str, cluster: Cluster
) -> Stage:
    shards = min(cluster.shards, chunks)
    to_do = sorted({chunk % shards for chunk in folder.missing(range(chunks))})
    return Stage(
        name="evaluate",
        kind="evaluate",
        title=folder.path.name,
        words=[f"--out={folder.path}", *request.words()],
        finished=not to_do,
        shards=shards,
        shards_to_do=to_do,
        data=str(request.data),
        data_fingerprint=fingerprint,
        output=str(folder.path),
    )


def _report_stage(out: Path, stages: Sequence[Stage]) -> Stage:
    """The report runs however the shards end, so that it can say which chunks are missing."""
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
