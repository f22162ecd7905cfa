from pathlib import Path
from typing import Annotated

from pipeline.cli.app import path_argument, path_option


def report(
    paths: Annotated[
        list[Path], path_argument("PATH...", "Runs, evaluations, or folders of them.")
    ],
    out: Annotated[Path, path_option("DIR", "The folder for the report.")],
) -> None:
    """Write the paper's table as Markdown, CSV and LaTeX, and an HTML page."""
    from pipeline.reporting.report import PAGE, write_report
    from pipeline.reporting.terminal import print_entries

    entries = write_report(paths, out)
    print_entries(entries)
    if not entries:
        print("No evaluation is finished, so the report has training curves only.")
    print(f"\nReport: {out / PAGE}")
