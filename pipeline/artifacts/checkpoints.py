"""Checkpoints: the whole state of training at a step boundary."""

import logging
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from pipeline.artifacts.positions import (
    Position,
    newest_first,
)
from pipeline.artifacts.tensors import DamagedFile, read_tensors, write_tensors
from pipeline.errors import InputError

log = logging.getLogger(__name__)

KEPT = 2


def save_checkpoint(folder: Path, state: Mapping[str, Tensor], position: Position) -> None:
    path = folder / f"step-{position.step:09d}.safetensors"
    write_tensors(path, state, position)
    for old in [other for other in newest_first(folder) if other <= path][KEPT:]:
        old.unlink()


def load_checkpoint(folder: Path) -> tuple[dict[str, Tensor], Position] | None:
    """The newest checkpoint that is whole, or None where none was ever saved."""
    paths = newest_first(folder)
    for path in paths:
        try:
            return read_tensors(path, Position)
        except DamagedFile as error:
            if path == paths[-1]:
                raise InputError(f"{error} No checkpoint is left; use another --out.") from None
            log.warning("%s Taking the checkpoint before it.", error)
    return None
