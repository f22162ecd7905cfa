"""Checkpoints: the whole state of training at a step boundary."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from pipeline.artifacts.files import Record
from pipeline.artifacts.tensors import DamagedFile, read_header, read_tensors, write_tensors
from pipeline.errors import InputError

log = logging.getLogger(__name__)

KEPT = 2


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


def save_checkpoint(folder: Path, state: Mapping[str, Tensor], position: Position) -> None:
    path = folder / f"step-{position.step:09d}.safetensors"
    write_tensors(path, state, position)
    for old in [other for other in _newest_first(folder) if other <= path][KEPT:]:
        old.unlink()


def has_checkpoint(folder: Path) -> bool:
    return bool(_newest_first(folder))


def newest_step(folder: Path) -> int:
    """The step of the newest checkpoint, by its name, or 0 if there is none."""
    return next((int(path.stem.removeprefix("step-")) for path in _newest_first(folder)), 0)


def is_finished(folder: Path) -> bool:
    positions = (read_header(path, Position) for path in _newest_first(folder)[:1])
    return any(position and position.finished for position in positions)


def load_checkpoint(folder: Path) -> tuple[dict[str, Tensor], Position] | None:
    """The newest checkpoint that is whole, or None where none was ever saved."""
    paths = _newest_first(folder)
    for path in paths:
        try:
            return read_tensors(path, Position)
        except DamagedFile as error:
            if path == paths[-1]:
                raise InputError(f"{error} No checkpoint is left; use another --out.") from None
            log.warning("%s Taking the checkpoint before it.", error)
    return None


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"step-{9 * '[0-9]'}.safetensors"), reverse=True)
