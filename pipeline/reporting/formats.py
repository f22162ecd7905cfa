"""Tables as Markdown and CSV. A name that a user chose stays plain text in each."""

import csv
import io
import re
from collections.abc import Sequence

from pipeline.reporting import paper
from pipeline.reporting.cells import WORD_COLUMNS, Cell, cells_of
from pipeline.reporting.tables import Row, Table


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&$~])", r"\\\1", " ".join(text.split()))


def as_markdown(tables: Sequence[Table], warnings: Sequence[str]) -> str:
    def written(cell: Cell) -> str:
        text = markdown_text(cell.text)
        return f"{f'**{text}**' if cell.is_best else text} {cell.detail}".strip()

    blocks = [f"> **Warning.** {markdown_text(warning)}" for warning in warnings]
    for table in tables:
        headings, rows = cells_of(table)
        rule = ["---"] * WORD_COLUMNS + ["---:"] * (len(headings) - WORD_COLUMNS)
        lines = [map(markdown_text, headings), rule, *(map(written, row) for row in rows)]
        blocks.append(f"**{markdown_text(table.setting)}.** {table.note}")
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(blocks) + "\n"


def as_csv(tables: Sequence[Table]) -> str:
    """One line for each row of any table, with the figures as fractions."""
    usual = ["table", "setting", "model", "suite", "images", "steps", "warning"]
    stage = ["untrusted", "unfinished", "weights", "step", "total_steps"]
    names = dict.fromkeys([*paper.COLUMNS, *(name for table in tables for name in table.columns)])
    figures = [name + suffix for name in names for suffix in _SUFFIXES]
    output = io.StringIO()
    writer = csv.DictWriter(output, [*usual, *figures, *stage])
    writer.writerow({name: _inert(name) for name in writer.fieldnames})
    writer.writerows(_csv_line(table, row) for table in tables for row in table.rows)
    return output.getvalue()


_SUFFIXES = ("", "_low", "_high", "_sd")  # for the fields of an `Estimate`


def _csv_line(table: Table, row: Row) -> dict[str, object]:
    line: dict[str, object] = {
        "table": table.kind
        if row.is_main
        else f"{table.kind}-autoattack"
        if row.entries
        else "paper",
        "setting": _inert(table.setting),
        "model": _inert(row.label),
        "suite": _inert(row.suite),
        "images": row.images,
        "steps": row.attack_steps,
        "warning": int(row.has_warning),
        "untrusted": int(row.is_untrusted),
        "unfinished": int(row.is_unfinished),
    }
    if len(row.entries) == 1:
        model = row.entries[0].results.model
        line |= {
            "weights": _inert(model.weights or ""),
            "step": model.step,
            "total_steps": model.total_steps,
        }
    return line | {
        name + suffix: round(value, 6)
        for name, figure in row.figures.items()
        for suffix, value in zip(_SUFFIXES, figure, strict=True)
        if value is not None
    }


def _inert(text: str) -> str:
    # Our own symbols are written in ASCII, which every spreadsheet opens the same way.
    text = text.replace("ℓ", "l").replace("∞", "inf").replace("−", "-")
    # A spreadsheet would run a cell that starts like a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
