"""The report as one HTML file that needs no other."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style
from PIL import Image

from pipeline.artifacts.metrics import Line
from pipeline.reporting import plots
from pipeline.reporting.cells import cells_of
from pipeline.reporting.drawing import STYLE, Plot
from pipeline.reporting.entries import Entry
from pipeline.reporting.tables import Table, comparable_groups, describe_setting

SAMPLES_SHOWN = 4
_SAMPLE_PARTS = ("label", "prediction", "clean", "attacked")


def as_html(
    tables: Sequence[Table],
    warnings: Sequence[str],
    entries: Sequence[Entry],
    metrics: Mapping[str, Sequence[Line]],
) -> tuple[str, list[Plot]]:
    """The page, and the plots that are on it."""
    drawn: list[Plot] = []

    def shown(plot: Plot) -> str:
        drawn.append(plot)
        return _address("image/svg+xml", plot.svg)

    loader = PackageLoader("pipeline.reporting", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    with style.context(["default", STYLE]):
        page = templates.get_template("page.html.jinja").render(
            tables=[(table, *cells_of(table)) for table in tables],
            warnings=warnings,
            shown=shown,
            training=list(plots.training_curves(metrics)),
            guard=list(plots.guard_curves(metrics)),
            comparisons=[
                _comparison(group, f"-{number}" if number > 1 else "")
                for number, group in enumerate(comparable_groups(entries), 1)
            ],
            details=[
                _details(entry, f"-{number}-{entry.label}")
                for number, entry in enumerate(entries, 1)
            ],
        )
    return page, drawn


def _comparison(group: Sequence[Entry], suffix: str) -> dict[str, Any]:
    return {
        "setting": describe_setting(group),
        "cost": list(plots.cost(group, suffix)),
        "radius": list(plots.accuracy_against_radius(group, suffix)),
        "curve_images": sorted({each.results.curve.images for each in group if each.results.curve}),
    }


def _details(entry: Entry, suffix: str) -> dict[str, Any]:
    return {
        "entry": entry,
        "setting": describe_setting([entry]),
        "plots": [plots.threats_breakdown(entry, suffix), plots.accuracy_by_class(entry, suffix)],
        "samples": dict(_samples(entry)),
    }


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
            "clean": _picture(clean),
            "attacked": _picture(attacked),
            "difference": _picture(0.5 + change / (2 * np.abs(change).max() or 1)),
        }

    with np.load(entry.folder.samples_file) as file:
        for name, threat in entry.results.threats.items():
            if f"{name}/label" in file:
                columns = (file[f"{name}/{part}"][:SAMPLES_SHOWN] for part in _SAMPLE_PARTS)
                yield threat.label, list(map(sample, *columns))


def _picture(image: np.ndarray) -> str:
    """An image in [0, 1] with its channels first. Unless it has three, the first is shown."""
    pixels = image.transpose(1, 2, 0) if len(image) == 3 else image[0]
    content = io.BytesIO()
    Image.fromarray((255 * pixels.clip(0, 1)).round().astype(np.uint8)).save(content, "png")
    return _address("image/png", content.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
