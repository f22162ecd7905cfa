"""Tables on the terminal."""

import logging
from collections.abc import Iterable, Sequence

from rich import box, get_console
from rich.table import Table as Grid
from rich.text import Text

from pipeline.reporting.entries import Entry
from pipeline.reporting.formats import figure_cells, headings, text_cells, warnings_of
from pipeline.reporting.tables import build_tables

log = logging.getLogger(__name__)


def print_entries(entries: Sequence[Entry]) -> None:
    for table in build_tables(entries):
        rows = (
            text_cells(row)
            + ["\n".join(cell).strip().replace(", ", ",") for cell in figure_cells(table, row)]
            for row in table.rows
        )
        print_grid(f"{table.setting}. {table.note}", headings(table), rows, text_columns=2)
    for warning in warnings_of(entries):
        log.warning("%s", warning)


def print_grid(
    title: str, names: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int
) -> None:
    """At its natural width even on a narrow terminal, so that no figure is cut short."""
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for place, name in enumerate(names):
        grid.add_column(name, justify="left" if place < text_columns else "right")
    for row in rows:
        grid.add_row(*map(Text, row))
    console = get_console()
    grid.width = console.measure(grid, options=console.options.update_width(10_000)).maximum
    console.print(Text(f"\n{title}", style="bold"), soft_wrap=True)
    console.print(grid, crop=False)
