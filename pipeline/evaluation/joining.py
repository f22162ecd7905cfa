"""Finding an evaluation's folder, and starting the work there or joining it.

An evaluation of a run that is still training keeps a snapshot of the weights in its folder, so
that later shards and restarts score the same model.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from pipeline.artifacts.evaluations import PLAN_FILE, EvaluationFolder, ModelInfo, Plan
from pipeline.artifacts.runs import RunFolder
from pipeline.errors import InputError
from pipeline.evaluation.jobs import Job, open_job
from pipeline.evaluation.naming import default_folder
from pipeline.evaluation.request import Request
from pipeline.models.classifier import Classifier
from pipeline.models.weights import WeightsHeader, save_weights


def find_job(
    request: Request, out: Path | None, device: torch.device
) -> tuple[Job, EvaluationFolder]:
    """The job, and the folder that holds the same evaluation already, or else a new one."""
    job = open_job(request, device)
    run = RunFolder(Path(job.plan.model.source))
    if not (out or run.exists()):
        raise InputError("A model that is not a run needs --out, a folder for its evaluation.")
    for path in [out] if out else sorted(run.evaluations.glob("*/")):
        folder = EvaluationFolder(path)
        # A folder that cannot be read is passed over. If it is `out`, starting there says why.
        with suppress(InputError):
            saved = folder.plan()
            if not saved.differences((same := _cut_like(job, saved)).plan):
                return same, folder
            if folder.weights_file.exists() and _is_same_choice(job, saved.model):
                earlier = _cut_like(open_job(request, device, folder.weights_file), saved)
                if not saved.differences(earlier.plan):
                    return earlier, folder
    return job, EvaluationFolder(out or _new_folder(job, request, run))


def start_job(job: Job, folder: EvaluationFolder) -> Job:
    """Returns the job with the plan that the folder holds."""
    info = job.plan.model

    def save_snapshot() -> None:
        if info.unfinished and RunFolder(Path(info.source)).exists():
            model = next(each for each in job.model.modules() if isinstance(each, Classifier))
            fields = {key: value for key, value in info if key in WeightsHeader.model_fields}
            header = WeightsHeader(blueprint=model.blueprint, **fields)
            save_weights(folder.weights_file, model, header)

    return replace(job, plan=folder.adopt(job.plan, on_start=save_snapshot))


def join_job(
    request: Request, out: Path | None, device: torch.device
) -> tuple[Job, EvaluationFolder]:
    job, folder = find_job(request, out, device)
    try:
        return start_job(job, folder), folder
    except InputError:
        # Another worker may have begun a moment ago, with weights that were newer or older.
        if not folder.weights_file.exists():
            raise
    job, folder = find_job(request, out, device)
    return start_job(job, folder), folder


def _cut_like(job: Job, saved: Plan) -> Job:
    """Release 0.1.0 had other default sizes, which its evaluations keep when they continue."""
    unset = [key for key in ("chunk_size", "batch_size") if getattr(job.request, key) is None]
    sizes = {key: getattr(saved, key) for key in unset if saved.format == 1}
    return replace(job, plan=job.plan.model_copy(update=sizes))


def _new_folder(job: Job, request: Request, run: RunFolder) -> Path:
    plan = job.plan
    asked = job.request if request.deepen else request
    path = default_folder(run, asked, run.record().recipe, job.dataset.description)
    if plan.model.unfinished:
        path = path.with_name(f"{path.name}-step{plan.model.step}")
    # The same options can mean another evaluation, as after a user's attack has been edited.
    is_taken = (path / PLAN_FILE).exists() and EvaluationFolder(path).plan().differences(plan)
    return path.with_name(f"{path.name}-{plan.digest()[:8]}") if is_taken else path


def _is_same_choice(job: Job, theirs: ModelInfo) -> bool:
    ours, asked = job.plan.model, job.request.weights
    # Before the first validation, `best` stands for the last weights.
    kinds = (asked,) if asked in ("last", "raw") else ("best", "last")
    return ours.source == theirs.source and ours.recipe == theirs.recipe and theirs.weights in kinds
