from pathlib import Path
from statistics import mean
from typing import Annotated

from pipeline.cli import options
from pipeline.cli.app import path_option


def shifted(
    data: Annotated[Path, path_option("DIR", "A folder in the layout of CIFAR-10-C.", "--data")],
    run: options.Run = None,
    model: options.OutsideModel = None,
    images: options.Images = None,
    weights: options.Weights = None,
    out: options.JsonOut = None,
) -> None:
    """Measure accuracy on a shifted test set, such as CIFAR-10-C."""
    request = options.make_request(locals())
    from pipeline.evaluation.shifted import score_shifted
    from pipeline.models.outside import open_model
    from pipeline.reporting.terminal import print_grid
    from pipeline.runtime.world import World

    device = World.from_environment().device
    report = score_shifted(
        *open_model(request.model, request.weights, device), data, images, device
    )
    levels = max(map(len, report.accuracy.values()))
    print_grid(
        f"Per cent by severity, on {report.images:,} images each. Mean: {report.mean:.1%}.",
        ["Shift", "Mean", *(str(level + 1) for level in range(levels))],
        (
            [name, *(f"{100 * share:.1f}" for share in (mean(shares), *shares))]
            for name, shares in report.accuracy.items()
        ),
        text_columns=1,
    )
    if out:
        report.write(out)
