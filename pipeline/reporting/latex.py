"""Tables as LaTeX that pdfLaTeX compiles, whatever characters the names have."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from pipeline.errors import InputError
from pipeline.reporting.cells import WORD_COLUMNS, Cell, cells_of
from pipeline.reporting.tables import Table

_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi"
_MORE_GREEK = "pi rho varsigma sigma tau upsilon phi chi psi omega"
_MATHS = {
    **dict(zip("αβγδεζηθικλμνξπρςστυφχψω", f"{_GREEK} {_MORE_GREEK}".split(), strict=True)),
    **{"ℓ": "ell", "∞": "infty", "±": "pm", "×": "times", "≤": "leq", "≥": "geq", "→": "to"},
}
_WRITTEN = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"$\\{name}$" for character, name in _MATHS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
}
# What pdfLaTeX prints with no package: ASCII, and most accented letters and punctuation.
_PRINTABLE = re.compile(r"[ -~À-ÏÑ-Ýß-ïñ-ýÿĆ-ďĚ-ģŁ-ňŐ-ťŮ-űŹ-ž°·…\u2013\u2014\u2018\u2019“”]")


def as_latex(tables: Sequence[Table], warnings: Sequence[str], caption: str, label: str) -> str:
    """The first table has the label itself, and the user's caption and every warning."""
    if not re.fullmatch(r"[A-Za-z0-9:._-]+", label):
        raise InputError(f"--label {label} should have only letters, digits and : . _ or -.")
    lines, seen = [r"% Needs \usepackage{booktabs,graphicx}."], Counter[str]()
    for table in tables:
        sentences = ["" if seen else caption, f"{table.setting}.", table.note]
        # Below the table, because LaTeX stops at a caption of more than a few thousand letters.
        notes = [] if seen else [latex_text(f"Warning: {text}") for text in warnings]
        name = label if table.kind == "accuracy" else f"{label}-{table.kind}"
        seen[name] += 1
        headings, rows = cells_of(table, with_steps=False)
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex_text(' '.join(sentences))}}}",
            rf"\label{{{name}{f'-{seen[name]}' if seen[name] > 1 else ''}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * WORD_COLUMNS}{'r' * (len(headings) - WORD_COLUMNS)}}}",
            r"\toprule",
            " & ".join(map(latex_text, headings)) + r" \\",
            r"\midrule",
            *(" & ".join(map(_cell, row)) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            *(rf"\par\smallskip{{\raggedright\footnotesize {note}\par}}" for note in notes),
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def latex_text(text: str) -> str:
    def written(character: str) -> str:
        if character in _WRITTEN or _PRINTABLE.match(character):
            return _WRITTEN.get(character, character)
        # XeLaTeX and LuaLaTeX print any character, where pdfLaTeX would stop.
        return rf"\ifdefined\Umathchar {character}\else?\fi{{}}" if character.isprintable() else ""

    text = "".join(map(written, unicodedata.normalize("NFC", " ".join(text.split()))))
    text = re.sub(r"\$\\ell\$(?:(\d)|\$(\\infty)\$)", r"$\\ell_\1\2$", text)
    return re.sub("-(?=-)", "-{}", text)  # Two hyphens would become a dash.


def _cell(cell: Cell) -> str:
    text = latex_text(cell.text)
    if cell.is_best:
        text = rf"\textbf{{{text}}}"
    elif text.startswith(("[", "*")):  # It would be read as an argument of the \\ before it.
        text = f"{{{text}}}"
    return rf"{text} {{\scriptsize {latex_text(cell.detail)}}}" if cell.detail else text
