"""Draws docs/arithmetic.svg from the tables in docs/results.md: `python scripts/plot_results.py`"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes

from pipeline.reporting.drawing import STYLE, finish, new_axes

DOCS = Path(__file__).resolve().parents[1] / "docs"
# By the heading of a table's first column: the legend's label, and the style of the points.
SERIES: dict[str, tuple[str, dict[str, Any]]] = {
    "Our recipe": ("Our recipes", {"color": "C0", "marker": "o"}),
    "Method": ("Other methods, on the small network", {"color": "0.5", "marker": ".", "ls": ""}),
    "Paper": ("Published, by their authors", {"color": "C1", "marker": "s", "ls": ""}),
}
_LINE_HEIGHT = 0.75  # of a name, in points of accuracy


class Point(NamedTuple):
    name: str
    petaflop: float
    union: float


def series(text: str) -> dict[str, list[Point]]:
    found: dict[str, list[Point]] = {heading: [] for heading in SERIES}
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        head, _, *lines = (
            [each.strip() for each in row.split("|")[1:-1]] for row in table.splitlines()
        )
        if head[0] in SERIES and {"PFLOP", "Union"} <= set(head):
            for line in lines:
                petaflop, union = (line[head.index(key)].split()[0] for key in ("PFLOP", "Union"))
                found[head[0]].append(
                    Point(line[0].replace("`", ""), float(petaflop), float(union))
                )
    return found


def name_points(axes: Axes, points: list[Point], is_crowded: bool) -> None:
    """In a crowd, names move down from their points as far as they must, with a line to each."""
    height = 100.0
    for point in sorted(points, key=lambda point: -point.union):
        place = point.petaflop, point.union
        if is_crowded:
            height = min(point.union + 1, height - _LINE_HEIGHT)
            line = {"arrowstyle": "-", "color": "0.8", "lw": 0.5, "relpos": (0, 0.5)}
            axes.annotate(point.name, place, (0.45, height), va="center", size=7, arrowprops=line)
        else:
            axes.annotate(
                point.name, place, (0, 6), textcoords="offset points", ha="center", size=7
            )


def main() -> None:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        axes, labels = new_axes("CIFAR-10", "PFLOP in training", "union accuracy, %"), []
        axes.figure.set(size_inches=(5, 3.4))
        axes.set(xscale="log", xlim=(0.008, 600), ylim=(23, 46.5))
        axes.xaxis.set_major_formatter("{x:g}")
        for heading, points in series((DOCS / "results.md").read_text(encoding="utf-8")).items():
            label, style = SERIES[heading]
            axes.plot([each.petaflop for each in points], [each.union for each in points], **style)
            name_points(axes, points, is_crowded=heading == "Method")
            labels.append(label)
        (DOCS / "arithmetic.svg").write_bytes(finish(axes, "arithmetic", labels).svg)


if __name__ == "__main__":
    main()
