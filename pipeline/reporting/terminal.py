"""Tables on the terminal."""

import logging
from collections.abc import Iterable, Sequence

from rich import box, get_console
from rich.console import JustifyMethod
from rich.table import Table as Grid
from rich.text import Text

from pipeline.reporting.cells import WORD_COLUMNS, Cell, cells_of, warnings_of
from pipeline.reporting.entries import Entry
from pipeline.reporting.tables import Table, build_tables

log = logging.getLogger(__name__)


def print_entries(entries: Sequence[Entry]) -> None:
    print_tables(build_tables(entries), warnings_of(entries))


def print_tables(tables: Sequence[Table], warnings: Sequence[str]) -> None:
    def written(cell: Cell) -> Text:
        detail = cell.detail and "\n" + cell.detail.replace(", ", ",")
        return Text.assemble((cell.text, "bold" if cell.is_best else ""), detail)

    for table in tables:
        headings, rows = cells_of(table)
        texts = [list(map(written, row)) for row in rows]
        print_grid(f"{table.setting}. {table.note}", headings, texts, WORD_COLUMNS)
    for warning in warnings:
        log.warning("%s", warning)


def print_grid(
    title: str, names: Sequence[str], rows: Iterable[Sequence[str | Text]], text_columns: int
) -> None:
    """Print a table with no figure cut short.

    On a terminal that is too narrow, it goes in several parts, which each repeat the first column.
    """
    console = get_console()
    cells = [[Text.assemble(cell) for cell in row] for row in (names, *rows)]
    widths = [
        max(Text(line).cell_len for cell in column for line in cell.plain.split("\n"))
        for column in zip(*cells, strict=True)
    ]
    parts = [[0]]
    if console.is_terminal and sum(widths) + 2 * (len(widths) - 1) > console.width:
        widths[0] = min(widths[0], console.width // 3)
    for place in range(1, len(names)):
        needed = sum(widths[each] + 2 for each in parts[-1]) + widths[place]
        if console.is_terminal and needed > console.width and len(parts[-1]) > 1:
            parts.append([0])
        parts[-1].append(place)
    console.print(Text(f"\n{title}", style="bold"), soft_wrap=True)
    for part in parts:
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        grid.width = sum(widths[place] + 2 for place in part) - 2
        for place in part:
            justify: JustifyMethod = "left" if place < text_columns else "right"
            grid.add_column(cells[0][place], justify=justify, width=widths[place], overflow="fold")
        for row in cells[1:]:
            grid.add_row(*(row[place] for place in part))
        console.print(grid, crop=False)
        if part is not parts[-1]:
            console.print()
