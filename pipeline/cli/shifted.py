from pathlib import Path
from statistics import mean
from typing import Annotated

from pipeline.cli import options
from pipeline.cli.app import path_option
from pipeline.evaluation.request import Request


@options.with_request(only=(*options.MODEL_OPTIONS, "images"))
def shifted(
    request: Request,
    data: Annotated[Path, path_option("DIR", "A folder in the layout of CIFAR-10-C.", "--data")],
    out: options.JsonOut = None,
) -> None:
    """Measure accuracy on a shifted test set, such as CIFAR-10-C."""
    from pipeline.evaluation.shifted import ShiftedReport, score_shifted
    from pipeline.reporting.terminal import print_grid
    from pipeline.runtime.world import World

    ShiftedReport.check_may_replace(out)
    report = score_shifted(request, data, World.from_environment().device)
    levels = max(map(len, report.accuracy.values()))
    print_grid(
        f"Per cent by severity, on {report.images:,} images each. Mean: {report.mean:.1%}.",
        ["Shift", "Mean", *(str(level + 1) for level in range(levels))],
        (
            [name, *(f"{100 * figure:.1f}" for figure in (mean(figures), *figures))]
            for name, figures in report.accuracy.items()
        ),
        text_columns=1,
    )
    if out:
        report.write(out)
