from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.app import path_argument, path_option


def report(
    paths: Annotated[
        list[Path], path_argument("PATH...", "Runs, evaluations, or folders of them.")
    ],
    out: Annotated[Path, path_option("DIR", "The folder for the report.")],
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Give a row another name.")
    ] = None,
    order: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Put these rows first. Default: the paths' order."),
    ] = None,
    intervals: Annotated[bool, typer.Option(help="Show the 95% intervals.")] = True,
    all_stages: Annotated[
        bool, typer.Option("--all-stages", help="Keep evaluations of a run's earlier weights.")
    ] = False,
    caption: Annotated[
        str, typer.Option(metavar="TEXT", help="Begin the LaTeX table's caption with this.")
    ] = "",
    label: Annotated[
        str, typer.Option(metavar="NAME", help="The LaTeX table's label.")
    ] = "tab:robustness",
) -> None:
    """Write tables as Markdown, CSV and LaTeX, plots as PDF and SVG, and a page with both."""
    from pipeline.reporting.report import PAGE, ReportOptions, write_report
    from pipeline.reporting.terminal import print_tables

    options = ReportOptions(rename or (), order or (), intervals, all_stages, caption, label)
    tables, warnings = write_report(paths, out, options)
    print_tables(tables, warnings)
    if not tables:
        print("No evaluation is finished, so the report has training curves only.")
    print(f"\nReport: {out / PAGE}")
