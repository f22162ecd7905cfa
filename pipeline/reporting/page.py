"""The report as one HTML file that needs no other."""

from collections.abc import Iterator, Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style

from pipeline.artifacts.metrics import read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.reporting import formats, plots
from pipeline.reporting.entries import Entry
from pipeline.reporting.tables import HEADINGS, Table, comparable_groups, describe_setting

SAMPLES_SHOWN = 4
_SAMPLE_PARTS = ("label", "prediction", "clean", "attacked")


def as_html(
    tables: Sequence[Table],
    warnings: Sequence[str],
    entries: Sequence[Entry],
    runs: Sequence[RunFolder],
) -> str:
    loader = PackageLoader("pipeline.reporting", ".")
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template(
        "page.html.jinja"
    )
    names_differ = len({run.path.name for run in runs}) == len(runs)
    metrics = {
        run.path.name if names_differ else str(run.path): read_metrics(run.metrics) for run in runs
    }
    curved = [entry for entry in entries if entry.results.curve]
    with style.context(["default", plots.STYLE]):
        return template.render(
            tables=tables,
            formats=formats,
            warnings=warnings,
            training=plots.training_curves(metrics) if runs else None,
            guard=plots.guard_curves(metrics),
            costs=[plot for group in comparable_groups(entries) if (plot := plots.cost(group))],
            radius=plots.accuracy_against_radius(curved) if curved else None,
            curve_images=sorted(
                {entry.results.curve.images for entry in curved if entry.results.curve}
            ),
            details=[
                {
                    "entry": entry,
                    "setting": describe_setting(entry),
                    "breakdown": plots.breakdown(entry),
                    "samples": dict(_samples(entry)),
                }
                for entry in entries
            ],
        )


def _samples(entry: Entry) -> Iterator[tuple[str, list[dict[str, str]]]]:
    if not entry.folder.samples_file.exists():
        return
    names = dict(enumerate(entry.results.data.classes))

    def sample(
        label: int, prediction: int, clean: np.ndarray, attacked: np.ndarray
    ) -> dict[str, str]:
        change = attacked - clean
        return {
            "label": names[label],
            "prediction": names.get(prediction, f"class {prediction}"),
            "clean": plots.picture(clean),
            "attacked": plots.picture(attacked),
            "difference": plots.picture(0.5 + change / (2 * np.abs(change).max())),
        }

    with np.load(entry.folder.samples_file) as file:
        for norm in (*entry.results.radii, "ppgd"):
            if f"{norm}/label" in file:
                columns = (file[f"{norm}/{part}"][:SAMPLES_SHOWN] for part in _SAMPLE_PARTS)
                yield HEADINGS[norm], list(map(sample, *columns))
