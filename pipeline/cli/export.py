from pathlib import Path
from typing import Annotated

from pipeline.cli import options
from pipeline.cli.app import path_argument, path_option


def export(
    run: Annotated[Path, path_argument("RUN", "A run's folder.")],
    out: Annotated[Path, path_option("FILE", "FILE.pt2 or FILE.safetensors.")],
    weights: options.Weights = None,
) -> None:
    """Write a run's model as one file."""
    from pipeline.models.export import export_model

    header = export_model(run, out, weights or "best")
    print(
        f"Wrote {out}: {header.weights} weights, from step {header.step} of {header.total_steps}."
    )
