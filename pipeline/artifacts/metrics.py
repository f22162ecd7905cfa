"""`metrics.jsonl`: one object a line, each with its `step`."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.artifacts.files import write_text

Line = dict[str, Any]


def read_metrics(path: Path) -> list[Line]:
    """Every whole line. A kill can cut one short, and a crash can leave NUL bytes in its place."""
    lines = []
    for text in re.split(rb"[\0\n]+", path.read_bytes()) if path.exists() else ():
        with suppress(ValueError):
            if isinstance(line := json.loads(text), dict) and "step" in line:
                lines.append(line)
    return lines


def append_metrics(path: Path, line: Line) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")


def rewrite_metrics(path: Path, lines: Iterable[Line]) -> None:
    write_text(path, "".join(json.dumps(line) + "\n" for line in lines))
