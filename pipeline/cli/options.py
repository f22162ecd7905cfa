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
    Path, path_option("DATA", "A prepared store, or the files of a small data set.", "--data")
]
EvaluationOut = Annotated[Path | None, path_option("EVAL", "Default: a folder in RUN/evaluations.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the recipe.")
]
Run = Annotated[Path | None, path_argument("[RUN]", "A run's folder, or an exported file.")]
Weights = Annotated[
    Literal["best", "last", "raw"] | None,
    typer.Option(help=Option.of(Request.model_fields["weights"]).help),
]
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
    if any(text.endswith(",") for text in settings.get("threats") or ()):
        raise InputError("--threat ends in a comma. Write its radii with no spaces between them.")
    if run:
        if settings["model"]:
            raise InputError(f"Both {run} and --model {settings['model']} name a model. Give one.")
        settings["model"] = str(run)
    for key, values in settings.items():
        if parse_all := Option.of(Request.model_fields[key]).parse_all:
            settings[key] = parse_all(values or []) or None
    return check(Request, settings, "Options")
