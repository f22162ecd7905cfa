"""Writing a report in every format."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.artifacts.files import claim_folder, replacing, write_text
from pipeline.artifacts.metrics import Line, read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.reporting import formats, latex
from pipeline.reporting.cells import warnings_of
from pipeline.reporting.collecting import collect
from pipeline.reporting.drawing import Plot
from pipeline.reporting.entries import Entry
from pipeline.reporting.naming import Naming
from pipeline.reporting.page import as_html
from pipeline.reporting.tables import Table, build_tables

PAGE = "report.html"
FIGURES = "report-figures"
_WRITTEN = ".written"  # lists the files in FIGURES that the last report wrote


@dataclass(frozen=True)
class ReportOptions:
    rename: Sequence[str]
    order: Sequence[str]
    intervals: bool
    all_stages: bool
    caption: str
    label: str


def write_report(
    paths: Sequence[Path], out: Path, options: ReportOptions
) -> tuple[list[Table], list[str]]:
    """Write every file of the report, and return its tables and warnings."""
    entries, runs = collect(paths, options.all_stages)
    run_names = _names_of(runs)
    naming = Naming.parse(options.rename, options.order, _row_names(entries) | run_names)
    entries = naming.applied_to(entries)
    metrics = _metrics(run_names, entries, naming)
    tables = build_tables(entries, naming, options.intervals)
    warnings = warnings_of(entries) + [
        f"The run {name}: {found[0]}"
        for name, lines in metrics.items()
        if (found := [line["collapse"] for line in lines if "collapse" in line])
    ]
    files = {
        "report.md": formats.as_markdown(tables, warnings),
        "report.tex": latex.as_latex(tables, warnings, options.caption, options.label),
        "report.csv": formats.as_csv(tables),
    }
    # Any folder will do, unless it has a file of one of these names that is not from a report.
    if any((out / name).exists() for name in (*files, FIGURES)):
        claim_folder(out, PAGE, "a report")
    page, plots = as_html(tables, warnings, entries, metrics)
    for name, text in {PAGE: page, **files}.items():
        write_text(out / name, text)
    _write_plots(out / FIGURES, plots)
    return tables, warnings


def _names_of(runs: Sequence[RunFolder]) -> dict[str, RunFolder]:
    """Each run under the shortest end of its path that tells all the runs apart."""
    for length in itertools.count(1):
        names = {str(Path(*run.path.parts[-length:])): run for run in runs}
        if len(names) == len(runs):
            break
    return names


def _row_names(entries: Sequence[Entry]) -> dict[str, object]:
    tables = [table for table in build_tables(entries) if table.kind != "difference"]
    names = [row.name for table in tables for row in table.rows]
    return dict.fromkeys([*names, *(entry.results.model.name for entry in entries)])


def _metrics(
    runs: dict[str, RunFolder], entries: Sequence[Entry], naming: Naming
) -> dict[str, list[Line]]:
    """Each run's metrics, in the order of the rows, and under its row's name if it has one row."""
    labels = defaultdict(list)
    for entry in entries:
        labels[entry.run].append(entry.label)
    places = {path: place for place, path in enumerate(labels)}
    metrics: dict[str, list[Line]] = {}
    for name, run in sorted(runs.items(), key=lambda item: places.get(item[1].path, len(places))):
        label = labels[run.path][0] if len(labels[run.path]) == 1 else naming.name(name)
        metrics[f"{label} ({name})" if label in metrics else label] = read_metrics(run.metrics)
    return metrics


def _write_plots(folder: Path, plots: Sequence[Plot]) -> None:
    """An earlier report's plots are removed, so that none outlives the figures that it showed."""
    listing = folder / _WRITTEN
    for name in listing.read_text().split() if listing.exists() else ():
        (folder / Path(name).name).unlink(missing_ok=True)
    files = {
        # In characters that any file system and \includegraphics take.
        f"{re.sub('[^A-Za-z0-9]+', '-', plot.name)[:80].strip('-')}.{kind}": content
        for plot in plots
        for kind, content in (("pdf", plot.pdf), ("svg", plot.svg))
    }
    write_text(listing, "\n".join(files))
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)
