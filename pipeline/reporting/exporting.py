"""What `export` does: it writes a run's model, with the figures measured for those very weights."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.tensors import tensor_digest
from pipeline.data.seen import seen_by
from pipeline.errors import InputError
from pipeline.models.classifier import Classifier
from pipeline.models.programs import save_program
from pipeline.models.weights import WeightsHeader, is_foreign, read_weights, save_weights
from pipeline.reporting.collecting import collect
from pipeline.reporting.entries import Entry
from pipeline.reporting.hub import write_hub_folder
from pipeline.reporting.robustbench import write_model_info

log = logging.getLogger(__name__)


def export_model(
    source: Path, out: Path, kind: str, weights: str | None, evaluations: Sequence[Path]
) -> WeightsHeader:
    """`kind` is `.pt2`, `.safetensors` or `folder`."""
    model, header = _read(source, weights)
    owner = RunFolder(out.resolve().parent.parent)
    if owner.exists() and out.resolve().parent == owner.checkpoints:
        raise InputError(f"--out {out} is among a run's own checkpoints. Export elsewhere.")
    if kind == ".safetensors" and out.is_file() and is_foreign(out):
        raise InputError(
            f"--out {out} holds weights from elsewhere. Remove it, or export elsewhere."
        )
    header = header.model_copy(update={"seen": seen_by(source, header.seen)})
    if kind == "folder":
        if not (entries := _evaluations_of(model, source, evaluations)):
            log.warning("These weights have no evaluation in the run, so the card has no figures.")
        write_hub_folder(out, model, header, entries)
    else:
        (save_program if kind == ".pt2" else save_weights)(out, model, header)
    if header.unfinished:
        log.warning("The run has not finished, so these are not its final weights.")
    return header


def export_figures(
    source: Path, out: Path, weights: str | None, evaluations: Sequence[Path], threat: str | None
) -> str:
    """Write RobustBench's file for a run, or for an evaluation of any model."""
    if RunFolder(source).exists() or weights or evaluations:
        entries = _evaluations_of(_read(source, weights)[0], source, evaluations)
    else:
        entries = collect([source])[0]
    return write_model_info(out, entries, threat)


def _read(source: Path, weights: str | None) -> tuple[Classifier, WeightsHeader]:
    if weights and not RunFolder(source).exists():
        raise InputError(f"--weights chooses among a run's weights, and {source} is not a run.")
    return read_weights(source, weights or "best")


def _evaluations_of(model: Classifier, source: Path, named: Sequence[Path]) -> list[Entry]:
    """Those in the named folders, or else those in the run."""
    paths = named or ([source] if RunFolder(source).exists() else [])
    digest = tensor_digest(model.state_dict())
    found = collect(paths, all_stages=True)[0]
    # Without a recipe, the weights were scored as a --checkpoint, perhaps in another network.
    entries = [
        entry
        for entry in found
        if entry.results.model.weights_sha256 == digest and entry.results.model.recipe
    ]
    if named and not entries:
        raise InputError(
            f"No evaluation in {', '.join(map(str, named))} is of these weights. Choose the ones "
            "that were scored with --weights, or evaluate these."
        )
    return entries
