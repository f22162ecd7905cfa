"""What every plot has in common: its size, style and legend, and its PDF and SVG files."""

import io
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ncat",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_LEGEND_WIDTH = 44  # in characters


class Plot(NamedTuple):
    name: str  # of its files
    description: str
    svg: bytes
    pdf: bytes


def new_axes(title: str, xlabel: str = "", ylabel: str = "") -> Axes:
    """Axes that, with their labels, are about as wide as a column of a two-column paper."""
    axes = Figure(figsize=(2.8, 2.1)).add_axes((0, 0, 1, 1))
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
    return axes


def accuracy_axes(title: str, xlabel: str = "") -> Axes:
    axes = new_axes(title, xlabel, "accuracy")
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def line_styles() -> Iterator[dict[str, Any]]:
    """Styles that differ in their marker as well as their colour, for print in black and white."""
    colours = itertools.cycle(f"C{number}" for number in range(10))
    for colour, marker in zip(colours, itertools.cycle("osD^vP<X>h*")):
        yield {"color": colour, "marker": marker}


def finish(axes: Axes, name: str, labels: Sequence[str] = ()) -> Plot:
    """The plot's files, with a legend that gives these labels to its lines in turn."""
    if labels:
        # With a space in front, since matplotlib leaves out a label that starts with an underscore.
        texts = [
            f" {textwrap.fill(label, _LEGEND_WIDTH, subsequent_indent=' ')}" for label in labels
        ]
        columns = max(1, _LEGEND_WIDTH // (max(map(len, labels)) + 8))
        axes.legend(
            axes.lines, texts, loc="upper center", bbox_to_anchor=(0.45, -0.2), ncols=columns
        )
    figure, svg, pdf = axes.figure, io.BytesIO(), io.BytesIO()
    assert isinstance(figure, Figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        box = figure.get_tightbbox().padded(0.05)
        # Without dates, the same report gives the same files.
        figure.savefig(
            svg, format="svg", bbox_inches=box, metadata=dict.fromkeys(("Date", "Creator", "Type"))
        )
        figure.savefig(pdf, format="pdf", bbox_inches=box, metadata={"CreationDate": None})
    return Plot(name, axes.get_title(), svg.getvalue(), pdf.getvalue())
