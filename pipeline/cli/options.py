"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from pipeline.cli.app import path_argument, path_option
from pipeline.config.documents import check
from pipeline.errors import InputError
from pipeline.evaluation.request import Option, Request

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


Command = Callable[..., None]
# The options that name a model. With them comes the argument RUN.
MODEL_OPTIONS = ("model", "model_args", "checkpoint", "normalize", "weights")


def with_request(
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    defaults: Mapping[str, Any] | None = None,
) -> Callable[[Command], Command]:
    """Give a command the evaluation's options, which reach it as its parameter `request`.

    `only`, `without` and the keys of `defaults` are fields of `Request`.
    """
    fields = {
        key: field
        for key, field in Request.model_fields.items()
        if (only is None or key in only) and key not in without
    }
    initial = {key: field.default for key, field in fields.items()} | dict(defaults or {})
    added = [_parameter(key, Option.of(field), initial[key]) for key, field in fields.items()]
    first = inspect.Parameter("run", _ANY_WAY, default=None, annotation=Run)

    def decorate(command: Command) -> Command:
        own = [
            parameter.replace(kind=_BY_NAME)
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != "request"
        ]
        signature = inspect.Signature([first] * ("model" in fields) + own + added)

        @functools.wraps(command)
        def with_options(*words: Any, **named: Any) -> None:
            given = signature.bind(*words, **named).arguments
            settings = {key: given.pop(key, initial[key]) for key in fields}
            command(request=_make_request(settings, given.pop("run", None)), **given)

        with_options.__signature__ = signature  # type: ignore[attr-defined]
        return with_options

    return decorate


_ANY_WAY, _BY_NAME = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


def _parameter(key: str, option: Option, default: Any) -> inspect.Parameter:
    """Values stay text, which `Request` reads and checks."""
    kind = bool if option.metavar is None else (list[str] if option.parse_all else str) | None
    declared = typer.Option(option.name, metavar=option.metavar, help=option.help)
    return inspect.Parameter(key, _BY_NAME, default=default, annotation=Annotated[kind, declared])


def _make_request(settings: dict[str, Any], run: Path | None) -> Request:
    if run:
        if settings["model"]:
            raise InputError(f"Both {run} and --model {settings['model']} name a model. Give one.")
        settings["model"] = str(run)
    for key, values in settings.items():
        if parse_all := Option.of(Request.model_fields[key]).parse_all:
            settings[key] = parse_all(values or []) or None
    return check(Request, settings, "Options")


def make_request(arguments: Mapping[str, Any]) -> Request:  # TEMPORARY
    settings = {key: value for key, value in arguments.items() if key in Request.model_fields}
    return _make_request(settings, arguments.get("run"))
