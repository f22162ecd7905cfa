import logging
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.errors import InputError
from pipeline.evaluation.request import Request

log = logging.getLogger(__name__)


@options.with_request(
    only=(*options.MODEL_OPTIONS, "data", "suite", "images", "threats", "seed", "batch_size"),
    defaults={"suite": "fast", "images": 200},
)
def masking(
    request: Request,
    transfer_from: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="A run, exported file or factory to transfer attacks from."
        ),
    ] = None,
    queries: Annotated[int, typer.Option(min=1, metavar="N", help="Square's budget.")] = 1000,
    out: options.JsonOut = None,
) -> None:
    """Check whether a model only hides its gradients."""
    from pipeline.evaluation.jobs import open_job
    from pipeline.evaluation.masking import MaskingReport, check_masking
    from pipeline.reporting.terminal import print_grid
    from pipeline.runtime.tuning import tune_process
    from pipeline.runtime.world import World

    MaskingReport.check_may_replace(out)
    device = World.from_environment().device
    tune_process(device)
    job, other = open_job(request, device), None
    if transfer_from:
        changes = dict.fromkeys(options.MODEL_OPTIONS) | {"model": transfer_from}
        other = open_job(job.request.model_copy(update=changes), device)
        if other.plan.same_model(job.plan):
            raise InputError(f"--transfer-from {transfer_from} is the same model. Name another.")
    report = check_masking(job, other.model if other else None, queries)
    robust = ", ".join(f"{norm} {figure:.1%}" for norm, figure in report.robust.items())
    print_grid(
        f"{report.model.name} on {report.images} images. Under the {report.suite} suite: {robust}.",
        ["Check", "Verdict", "Accuracy, and images that the suite missed"],
        ([check.name, check.verdict, check.evidence] for check in report.checks),
        text_columns=3,
    )
    for warning in report.warnings:
        log.warning("%s", warning)
    if report.passed is None:
        print(f"\nInconclusive: only {report.survivors} images survived a threat. Raise --images.")
    elif report.passed:
        print("\nThe checks that ran found no sign of gradient masking.")
    else:
        print(f"\nGRADIENT MASKING IS LIKELY. Do not report these figures of {report.suite}.")
    if out:
        report.write(out)
