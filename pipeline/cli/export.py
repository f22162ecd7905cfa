import re
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.app import path_argument, path_option
from pipeline.errors import InputError


def export(
    run: Annotated[
        Path, path_argument("RUN", "A run's folder. For FILE.json, also an evaluation.")
    ],
    out: Annotated[
        Path,
        path_option(
            "PATH",
            "FILE.pt2, FILE.safetensors, a folder for the Hugging Face Hub, or FILE.json for "
            "RobustBench.",
        ),
    ],
    weights: options.Weights = None,
    evaluations: Annotated[
        list[Path] | None,
        path_option("EVAL", "Take the figures from here. Default: from the run.", "--evaluation"),
    ] = None,
    threat: Annotated[
        str | None,
        typer.Option(metavar="linf|l2", help="For RobustBench. Default: linf if scored."),
    ] = None,
) -> None:
    """Write a run's model as a file or a Hub folder, or its figures for RobustBench."""
    kind = _kind_of(out)
    if threat and kind != ".json":
        raise InputError(
            "--threat is for RobustBench's file. Leave it out, or use --out FILE.json."
        )
    if evaluations and kind not in (".json", "folder"):
        raise InputError(f"{out.name} holds no figures. Leave out --evaluation.")

    from pipeline.reporting.exporting import export_figures, export_model

    if kind == ".json":
        place = export_figures(run, out, weights, evaluations or [], threat)
        print(f"Wrote {out}. Fill in its null fields. In RobustBench it belongs in {place}.")
        return
    header = export_model(run, out, kind, weights, evaluations or [])
    print(
        f"Wrote {out}: {header.weights} weights, from step {header.step} of {header.total_steps}."
    )


def _kind_of(out: Path) -> str:
    if out.is_dir() or not re.fullmatch(r"\.[A-Za-z]\w*", out.suffix):
        return "folder"
    if out.suffix not in (".pt2", ".safetensors", ".json"):
        raise InputError(
            f"--out {out} should end in .pt2, .safetensors or .json, or name a folder. To use a "
            "folder of this name, make it first."
        )
    return out.suffix
