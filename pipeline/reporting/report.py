"""Writing a report in every format."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.artifacts.files import claim_folder, write_text
from pipeline.reporting import formats
from pipeline.reporting.entries import Entry, collect
from pipeline.reporting.page import as_html
from pipeline.reporting.tables import build_tables

PAGE = "report.html"


def write_report(paths: Sequence[Path], out: Path) -> list[Entry]:
    entries, runs = collect(paths)
    tables, warnings = build_tables(entries), formats.warnings_of(entries)
    files = {
        PAGE: as_html(tables, entries, runs),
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
