"""Options that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from pipeline.cli.app import path_argument, path_option
from pipeline.errors import InputError

if TYPE_CHECKING:
    from pipeline.config.evaluation import Request

RecipeName = Annotated[str, typer.Argument(help="A shipped recipe or a YAML file.")]
TrainingData = Annotated[
    Path, path_option("DATA", "A prepared store, or the CIFAR-10 download.", "--data")
]
EvaluationOut = Annotated[Path | None, path_option("EVAL", "Default: a folder in RUN/evaluations.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the recipe.")
]
Run = Annotated[Path | None, path_argument("[RUN]", "A run's folder, or an exported file.")]
OutsideModel = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="In place of RUN: timm:NAME, torchvision:NAME, or FILE.py:FACTORY, a function that "
        "returns a module from [0, 1] images to logits.",
    ),
]
Weights = Annotated[
    Literal["best", "last", "raw"] | None,
    typer.Option(help="The best EMA by validation (default), the last EMA, or the raw weights."),
]
TestData = Annotated[
    Path | None,
    path_option("DATA", "A store or the CIFAR-10 download. Default: the run's own.", "--data"),
]
Images = Annotated[int | None, typer.Option(metavar="N", help="Use only the first N test images.")]
Threats = Annotated[
    list[str] | None,
    typer.Option(
        "--threat",
        metavar="NORM=RADIUS",
        help="Once for each norm, as in linf=8/255. Default: the run's, or else the paper's.",
    ),
]
Suite = Annotated[
    str,
    typer.Option(
        metavar="standard|apgd|fast", help="All of AutoAttack, its two APGD attacks, or ours."
    ),
]
Seed = Annotated[int, typer.Option(metavar="N", help="The attacks' seed.")]
ChunkSize = Annotated[
    int | None, typer.Option(metavar="N", help="Images in a chunk. Default: 250, or 50 if large.")
]
BatchSize = Annotated[
    int | None, typer.Option(metavar="N", help="Images in a pass. Default: a whole chunk.")
]
CurveImages = Annotated[
    int | None, typer.Option(metavar="N", help="Images for accuracy against radius. Default: 100.")
]
SaveAdversarials = Annotated[
    bool, typer.Option("--save-adversarials", help="Keep every image that the model got wrong.")
]
Deepen = Annotated[
    Path | None, path_option("EVAL", "Attack only the survivors of this finished evaluation.")
]
Ppgd = Annotated[
    bool, typer.Option("--ppgd", help="Add the perceptual attack, as a column outside the union.")
]
PpgdNetwork = Annotated[
    str | None,
    typer.Option(
        metavar="NETWORK",
        help="What measures its distance: alexnet (default), a file of AlexNet's weights, "
        "timm:NAME, or self.",
    ),
]
PpgdBound = Annotated[str | None, typer.Option(metavar="X", help="Its bound. Default: 0.5.")]
JsonOut = Annotated[
    Path | None, path_option("FILE.json", "Also write the figures here.", "--out", dir_okay=False)
]


def make_request(arguments: Mapping[str, Any]) -> "Request":
    """From those of a command's arguments that describe an evaluation."""
    from pipeline.config.documents import check
    from pipeline.config.evaluation import Request, parse_threats
    from pipeline.config.names import anchored

    settings = {key: value for key, value in arguments.items() if key in Request.model_fields}
    if run := arguments.get("run"):
        if settings["model"]:
            raise InputError(f"Both {run} and --model {settings['model']} name a model. Give one.")
        settings["model"] = str(run)
    settings["threats"] = parse_threats(settings.get("threats") or [])
    if network := settings.get("ppgd_network"):
        settings["ppgd_network"] = anchored(network, Path())
    return check(Request, settings, "Options")
