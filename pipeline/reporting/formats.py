"""Tables as Markdown, LaTeX and CSV. Names stay text in each."""

import csv
import io
import re
from collections.abc import Sequence

from pipeline.reporting.entries import Entry
from pipeline.reporting.intervals import Estimate
from pipeline.reporting.tables import HEADINGS, Row, Table

TEXT_HEADINGS = ["Model", "Suite", "Images", "AT steps"]

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "±": r"$\pm$",
}


def warnings_of(entries: Sequence[Entry]) -> list[str]:
    return [f"{entry.label}: {warning}" for entry in entries for warning in entry.results.warnings]


def headings(table: Table) -> list[str]:
    return TEXT_HEADINGS + [HEADINGS[name] for name in table.columns]


def text_cells(row: Row) -> list[str]:
    label = f"{row.label} (see warning)" if row.suspect else row.label
    return [
        label,
        row.suite,
        f"{row.images:,}" if row.images else "",
        "" if row.steps is None else f"{row.steps:g}",
    ]


def figure_cells(table: Table, row: Row) -> list[tuple[str, str]]:
    """Each figure in per cent, and its interval or spread."""

    def percent(fraction: float) -> str:
        return format(100 * fraction, "+z.1f" if table.kind == "difference" else ".1f").replace(
            "-", "−"
        )

    def spread(figure: Estimate) -> str:
        if figure.low is not None and figure.high is not None:
            return f"[{percent(figure.low)}, {percent(figure.high)}]"
        return "" if figure.deviation is None else f"± {percent(figure.deviation)}"

    figures = map(row.figures.get, table.columns)
    return [(percent(figure.value), spread(figure)) if figure else ("", "") for figure in figures]


def as_markdown(tables: Sequence[Table], warnings: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_<>\[\]|&$~])", r"\\\1", " ".join(text.split()))

    blocks = [f"> **Warning.** {escape(warning)}" for warning in warnings]
    for table in tables:
        lines = [headings(table), ["---"] * 2 + ["---:"] * (len(table.columns) + 2)]
        for row in table.rows:
            figures = (" ".join(cell).strip() for cell in figure_cells(table, row))
            lines.append([*map(escape, text_cells(row)), *figures])
        blocks.append(f"**{escape(table.setting)}.** {table.note}")
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Sequence[Table], warnings: Sequence[str]) -> str:
    def escape(text: str) -> str:
        text = "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
        return re.sub("ℓ([12∞])", lambda norm: rf"$\ell_{norm[1]}$".replace("∞", r"\infty"), text)

    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables:
        caption = " ".join(
            [f"{table.setting}.", table.note, *(f"Warning: {text}" for text in warnings)]
        )
        lines += [
            r"\begin{table}",
            rf"\caption{{{escape(caption)}}}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{ll{'r' * (len(table.columns) + 2)}}}",
            r"\toprule",
            " & ".join(map(escape, headings(table))) + r" \\",
            r"\midrule",
        ]
        for row in table.rows:
            # In braces, or a name that starts with [ or * would be an argument of the \\ before.
            cells = [f"{{{escape(text)}}}" for text in text_cells(row)]
            cells += [
                rf"{escape(value)} {{\scriptsize {escape(spread)}}}"
                for value, spread in figure_cells(table, row)
            ]
            lines.append(" & ".join(cells) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def as_csv(tables: Sequence[Table]) -> str:
    """One line a row of any table, with the figures as fractions."""

    def inert(text: str) -> str:
        # Our own symbols in ASCII, which every spreadsheet opens the same way.
        text = text.replace("ℓ", "l").replace("∞", "inf").replace("−", "-")
        # A spreadsheet would run a cell that starts like a formula.
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    suffixes = ("", "_low", "_high", "_sd")
    output = io.StringIO()
    writer = csv.writer(output)
    figure_names = [name + suffix for name in HEADINGS for suffix in suffixes]
    writer.writerow(
        ["table", "setting", "model", "suite", "images", "steps", "warning", *figure_names]
    )
    for table in tables:
        for row in table.rows:
            values = (
                value
                for name in HEADINGS
                for value in row.figures.get(name, [None] * len(suffixes))
            )
            writer.writerow(
                [
                    "paper" if row.from_paper else table.kind,
                    *map(inert, (table.setting, row.label, row.suite)),
                    row.images,
                    row.steps,
                    int(row.suspect),
                    *(None if value is None else round(value, 6) for value in values),
                ]
            )
    return output.getvalue()
