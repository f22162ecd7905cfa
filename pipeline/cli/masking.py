from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.errors import InputError


def masking(
    run: options.Run = None,
    model: options.OutsideModel = None,
    data: options.TestData = None,
    transfer_from: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="A run, exported file or factory to transfer attacks from."
        ),
    ] = None,
    suite: options.Suite = "fast",
    images: Annotated[int, typer.Option(metavar="N", help="Use the first N test images.")] = 200,
    threats: options.Threats = None,
    weights: options.Weights = None,
    queries: Annotated[int, typer.Option(min=1, metavar="N", help="Square's budget.")] = 1000,
    seed: options.Seed = 0,
    batch_size: options.BatchSize = None,
    out: options.JsonOut = None,
) -> None:
    """Check whether a model only hides its gradients."""
    request = options.make_request(locals())
    from pipeline.evaluation.masking import check_masking
    from pipeline.evaluation.planning import open_job
    from pipeline.reporting.terminal import print_grid
    from pipeline.runtime.tuning import tune_process
    from pipeline.runtime.world import World

    device = World.from_environment().device
    tune_process(device)
    job, other = open_job(request, device), None
    if transfer_from:
        changes = {"model": transfer_from, "weights": None, "threats": job.plan.radii}
        other = open_job(
            request.model_copy(update=changes | {"data": Path(job.plan.data.source)}), device
        )
        if other.plan.same_model(job.plan):
            raise InputError(f"--transfer-from {transfer_from} is the same model. Name another.")
    report = check_masking(job, other.model if other else None, queries)
    robust = ", ".join(f"{norm} {share:.1%}" for norm, share in report.robust.items())
    print_grid(
        f"{report.model.name} on {report.images} images. Under the {suite} suite: {robust}.",
        ["Check", "Verdict", "Accuracy, and images that the suite missed"],
        ([check.name, check.verdict, check.evidence] for check in report.checks),
        text_columns=3,
    )
    if report.passed is None:
        print(f"\nInconclusive: only {report.survivors} images survived a threat. Raise --images.")
    elif report.passed:
        print("\nThe checks that ran found no sign of gradient masking.")
    else:
        print(f"\nGRADIENT MASKING IS LIKELY. Do not report this model's accuracy under {suite}.")
    if out:
        report.write(out)
