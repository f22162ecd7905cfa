"""How far the checkpoints in a folder have come. This needs no torch."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from pipeline.artifacts.files import Record
from pipeline.artifacts.headers import read_header


class Position(Record):
    """How far a run has come."""

    newest_format: ClassVar[int] = 2

    format: int = 2
    step: int = 0
    validated_step: int = 0
    best_union: float | None = None
    finished: bool = False
    log_weights: dict[str, float] = Field(default_factory=dict)  # for the choice of threat
    collapse: str | None = None  # what the last validation found, if it found one


def has_checkpoint(folder: Path) -> bool:
    return bool(newest_first(folder))


def newest_step(folder: Path) -> int:
    """The step of the newest checkpoint, by its name, or 0 if there is none."""
    return next((int(path.stem.removeprefix("step-")) for path in newest_first(folder)), 0)


def is_finished(folder: Path) -> bool:
    positions = (read_header(path, Position) for path in newest_first(folder)[:1])
    return any(position and position.finished for position in positions)


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"step-{9 * '[0-9]'}.safetensors"), reverse=True)
