"""One set of weights for a whole evaluation, also while the run goes on training."""

from pathlib import Path

import torch

from pipeline.artifacts.checkpoints import is_finished
from pipeline.artifacts.evaluations import EvaluationFolder
from pipeline.artifacts.runs import RunFolder
from pipeline.config.evaluation import Request
from pipeline.errors import InputError
from pipeline.evaluation.planning import Job, open_job
from pipeline.models.classifier import Classifier
from pipeline.models.weights import WeightsHeader, save_weights


def find_job(
    request: Request, out: Path | None, device: torch.device
) -> tuple[Job, EvaluationFolder]:
    """An unfinished evaluation of the same run and settings, with its own weights; or a new one."""
    job = open_job(request, device)
    run = RunFolder(Path(job.plan.model.source))
    for path in [out] if out else sorted(run.evaluations.glob("*/")):
        folder = EvaluationFolder(path)
        if folder.weights_file.exists() and _is_same_choice(job, folder, request):
            earlier = open_job(request, device, folder.weights_file)
            if earlier.plan.digest() == folder.plan().digest():
                return earlier, folder
    return job, EvaluationFolder(out or job.default_folder())


def start_job(job: Job, folder: EvaluationFolder) -> None:
    info = job.plan.model

    def pin() -> None:
        run = RunFolder(Path(info.source))
        if run.exists() and not is_finished(run.checkpoints):
            model = next(each for each in job.model.modules() if isinstance(each, Classifier))
            fields = {key: value for key, value in info if key in WeightsHeader.model_fields}
            header = WeightsHeader(blueprint=model.blueprint, **fields)
            save_weights(folder.weights_file, model, header)

    folder.adopt(job.plan, on_start=pin)


def join_job(
    request: Request, out: Path | None, device: torch.device
) -> tuple[Job, EvaluationFolder]:
    for is_last_try in (False, True):
        job, folder = find_job(request, out, device)
        try:
            start_job(job, folder)
            break
        except InputError:
            # Another worker may have begun a moment ago, with weights that were newer or older.
            if is_last_try or not folder.weights_file.exists():
                raise
    return job, folder


def _is_same_choice(job: Job, folder: EvaluationFolder, request: Request) -> bool:
    ours, theirs = job.plan.model, folder.plan().model
    # Before the first validation, `best` stands for the last weights.
    kinds = (request.weights,) if request.weights in ("last", "raw") else ("best", "last")
    return ours.source == theirs.source and ours.recipe == theirs.recipe and theirs.weights in kinds
