"""The text of a table's cells, which is the same in every format."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.reporting.entries import Entry, marked
from pipeline.reporting.intervals import Estimate
from pipeline.reporting.tables import Row, Table


class Cell(NamedTuple):
    text: str
    detail: str = ""  # in small print, such as an interval
    is_best: bool = False


# The first columns hold words, which are aligned to the left. The others hold numbers.
WORD_COLUMNS = 2


def cells_of(table: Table, with_steps: bool = True) -> tuple[list[str], list[list[Cell]]]:
    """The headings, and the cells of each row. A column that no row fills is left out."""
    columns = {
        "Model": [Cell(marked(row.label, row.marks)) for row in table.rows],
        "Suite": [Cell(row.suite) for row in table.rows],
        "Images": [Cell(f"{row.images:,}" if row.images else "") for row in table.rows],
        "Step": [_step(row) if with_steps else Cell("") for row in table.rows],
        "AT steps": [
            Cell("" if row.attack_steps is None else f"{row.attack_steps:g}") for row in table.rows
        ],
    }
    filled = [(heading, cells) for heading, cells in columns.items() if any(c.text for c in cells)]
    filled += [
        (heading, [_figure(table, row, name) for row in table.rows])
        for name, heading in table.columns.items()
    ]
    headings, cells = zip(*filled, strict=True)
    return list(headings), list(map(list, zip(*cells, strict=True)))


def warnings_of(entries: Sequence[Entry]) -> list[str]:
    return [f"{entry.label}: {warning}" for entry in entries for warning in entry.results.warnings]


def _step(row: Row) -> Cell:
    if len(row.entries) != 1 or (model := row.entries[0].results.model).step is None:
        return Cell("")
    return Cell(f"{model.step:,}", f"of {model.total_steps:,}")


def _figure(table: Table, row: Row, column: str) -> Cell:
    def percent(fraction: float) -> str:
        form = "+z.1f" if table.kind == "difference" else ".1f"
        return format(100 * fraction, form).replace("-", "−")

    def spread(figure: Estimate) -> str:
        if table.intervals and figure.low is not None and figure.high is not None:
            return f"[{percent(figure.low)}, {percent(figure.high)}]"
        return "" if figure.deviation is None else f"± {percent(figure.deviation)}"

    if not (figure := row.figures.get(column)):
        return Cell("")
    return Cell(percent(figure.value), spread(figure), table.is_best(row, column))
