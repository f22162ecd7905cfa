"""Writing a report in every format."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.artifacts.files import claim_folder, write_text
from pipeline.artifacts.metrics import read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.reporting import formats
from pipeline.reporting.entries import Entry, collect
from pipeline.reporting.page import as_html
from pipeline.reporting.tables import build_tables

log = logging.getLogger(__name__)

PAGE = "report.html"


def write_report(paths: Sequence[Path], out: Path) -> list[Entry]:
    entries, runs = collect(paths)
    tables, collapses = build_tables(entries), list(_collapses(runs))
    warnings = formats.warnings_of(entries) + collapses
    for collapse in collapses:
        log.warning("%s", collapse)
    files = {
        PAGE: as_html(tables, warnings, entries, runs),
        "report.md": formats.as_markdown(tables, warnings),
        "report.tex": formats.as_latex(tables, warnings),
        "report.csv": formats.as_csv(tables),
    }
    # Any folder will do, unless it has a file of one of these names that is not from a report.
    if any((out / name).exists() for name in files):
        claim_folder(out, PAGE, "a report")
    for name, text in files.items():
        write_text(out / name, text)
    return entries


def _collapses(runs: Sequence[RunFolder]) -> Iterator[str]:
    for run in runs:
        if found := [line["collapse"] for line in read_metrics(run.metrics) if "collapse" in line]:
            yield f"The run {run.path.name}: {found[0]}"
