"""`metrics.jsonl`: one object a line, each with its `step`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline.artifacts.files import write_text

Line = dict[str, Any]


def read_metrics(path: Path) -> list[Line]:
    """Every whole line. A kill can cut the last one short."""
    if not path.exists():
        return []
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n")[:-1] if line]


def append_metrics(path: Path, line: Line) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")


def rewrite_metrics(path: Path, lines: Iterable[Line]) -> None:
    write_text(path, "".join(json.dumps(line) + "\n" for line in lines))
