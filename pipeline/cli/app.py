"""What all commands share: paths, messages and exit statuses."""

import errno
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from pipeline.errors import PipelineError, Stopped
from pipeline.runtime.console import closed_output_ignored
from pipeline.runtime.logs import log_to_console
from pipeline.runtime.threads import limit_thread_spinning

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def path_option(metavar: str, help: str, *names: str, dir_okay: bool = True) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=help, callback=_expand, show_default=False, dir_okay=dir_okay
    )


def path_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, callback=_expand, show_default=False)


def _expand(value: Any) -> Any:
    """Expand `~`, which the shell leaves alone in `--out=~/run`."""
    return value.expanduser() if isinstance(value, Path) else value


def make_app(summary: str, *commands: Callable[..., None]) -> typer.Typer:
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for command in commands:
        app.command()(command)
    return app


def run_app(app: typer.Typer, name: str) -> None:
    limit_thread_spinning()
    log_to_console()
    with closed_output_ignored():
        _run_and_explain(app, name)


def _run_and_explain(app: typer.Typer, name: str) -> None:
    """Run the command, and turn each error that we expect into a message and an exit status."""
    try:
        app(prog_name=name)
    except Stopped as stop:
        if _rank() == 0:
            print(stop, file=sys.stderr)
        sys.exit(stop.exit_status)
    except PipelineError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        # A failed write does not know its file's name.
        if error.filename is None and error.errno not in _NO_ROOM:
            raise
        _fail(f"Cannot use {error.filename or 'the output folder'}: {error.strerror}.", 1)


def _fail(message: str, status: int) -> None:
    if _rank() > 0:
        # Most errors reach every rank. Rank 0 then reports it, and the launcher ends the others.
        time.sleep(5)
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)


def _rank() -> int:
    return int(os.environ.get("RANK", 0))
