from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.app import path_argument, path_option

Weights = Annotated[
    Literal["best", "last", "raw"],
    typer.Option(help="The best EMA by validation union accuracy, the last EMA, or raw weights."),
]


def export(
    run: Annotated[Path, path_argument("RUN", "A run's folder.")],
    out: Annotated[Path, path_option("FILE", "FILE.pt2 or FILE.safetensors.")],
    weights: Weights = "best",
) -> None:
    """Write a run's model as one file."""
    from pipeline.models.export import export_model

    header = export_model(run, out, weights)
    print(
        f"Wrote {out}: {header.weights} weights, from step {header.step} of {header.total_steps}."
    )
