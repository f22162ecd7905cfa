"""Finding what a report is about: the runs and the finished evaluations under some paths."""

import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.artifacts.evaluations import PLAN_FILE, EvaluationFolder, ModelInfo
from pipeline.artifacts.runs import RunFolder
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError
from pipeline.reporting.entries import Entry

log = logging.getLogger(__name__)


def collect(paths: Sequence[Path], all_stages: bool = False) -> tuple[list[Entry], list[RunFolder]]:
    """A path is an evaluation, a run, or a folder that holds some at any depth.

    An evaluation of a run's earlier weights is left out, unless it is one of the paths.
    """
    entries: dict[Path, Entry] = {}
    runs: dict[Path, RunFolder] = {}
    named = {path.resolve() for path in paths}
    for path in paths:
        if not (places := list(_search(path))):
            raise InputError(
                f"{path} holds no run and no evaluation. Name the --out folder of one."
            )
        for place in places:
            folder = EvaluationFolder(place)
            if RunFolder(place).exists():
                runs[place] = RunFolder(place)
            elif folder.results_file.exists() or place in named:
                entries[place] = Entry.read(folder)
            else:
                log.warning("%s is not finished, and is left out.", place)
    for place, entry in entries.items():
        if run := _run_of(entry):
            entries[place] = _compared_with(run, replace(entry, run=run.path))
            runs.setdefault(run.path, run)
    for place in [] if all_stages else sorted(_superseded(entries) - named):
        log.info("%s is of earlier weights, and is left out. --all-stages keeps it.", place)
        del entries[place]
    return _labelled_apart(list(entries.values())), list(runs.values())


def _search(path: Path) -> Iterator[Path]:
    def skipped(error: OSError) -> None:
        if isinstance(error, PermissionError):
            log.warning("%s cannot be read, and is left out.", error.filename)

    seen = set()
    for name, children, files in os.walk(path, onerror=skipped, followlinks=True):
        place = Path(name).resolve()
        is_new = place not in seen  # Links can lead round in a circle.
        seen.add(place)
        if is_new and (PLAN_FILE in files or RunFolder(place).exists()):
            yield place
        children[:] = sorted(children) if is_new else []


def _lineage(recipe: Recipe) -> str:
    """The part of a recipe that stays the same when its run is continued."""
    return json.dumps(recipe.identity() | {"train": None}, sort_keys=True)


def _run_of(entry: Entry) -> RunFolder | None:
    recipe = entry.results.model.recipe
    # The folder above comes first, since a run may have moved since it was evaluated.
    for run in map(RunFolder, (entry.folder.path.parent.parent, entry.run)):
        if recipe and run.exists() and _lineage(run.record().recipe) == _lineage(recipe):
            return run
    return None


def _compared_with(run: RunFolder, entry: Entry) -> Entry:
    """The entry, marked as unfinished if the run shows that these are not its final weights."""
    results, model = entry.results, entry.results.model
    last = run.saved_at("last")
    if model.unfinished or model.step is None or not last:
        return entry
    newest = run.saved_at("best") if model.weights == "best" else last
    if newest and newest.step > model.step:
        warning = f"These weights are from step {model.step}. The run now has step {newest.step}'s."
    elif last.step < last.total_steps:
        warning = f"The run has reached only step {last.step} of {last.total_steps}."
    else:
        return entry
    model = model.model_copy(update={"unfinished": True, "total_steps": last.total_steps})
    changes = {"model": model, "warnings": [*results.warnings, warning]}
    return replace(entry, results=results.model_copy(update=changes))


def _superseded(entries: dict[Path, Entry]) -> set[Path]:
    by_run: dict[object, dict[Path, ModelInfo]] = defaultdict(dict)
    for place, entry in entries.items():
        if recipe := entry.results.model.recipe:
            by_run[entry.run, _lineage(recipe)][place] = entry.results.model
    return {
        place
        for models in by_run.values()
        for place, model in models.items()
        if any(_is_later(other, model) for other in models.values())
    }


def _is_later(other: ModelInfo, model: ModelInfo) -> bool:
    """Whether `other` was taken from the same run at a later stage of its training."""
    if other.weights_sha256 == model.weights_sha256:
        return False
    if model.unfinished != other.unfinished and model.total_steps == other.total_steps:
        return model.unfinished
    # At any one time the best weights are no newer than the last, so that pair proves nothing.
    return other.weights in (model.weights, "best") and (other.step or 0) > (model.step or 0)


def _labelled_apart(entries: list[Entry]) -> list[Entry]:
    """Where labels are the same, add the first details that tell them apart."""
    for detail in (
        lambda entry: entry.run.parent.name,
        lambda entry: entry.results.model.weights or "",
        lambda entry: entry.results.suite,
        lambda entry: f"step {entry.results.model.step}" if entry.results.model.step else "",
        lambda entry: f"{entry.results.images:,} images",
        lambda entry: entry.folder.path.name,
        lambda entry: str(entry.folder.path.parent),
    ):
        kinds = Counter(label for label, _ in {(entry.label, detail(entry)) for entry in entries})
        entries = [
            replace(entry, label=f"{entry.label} ({detail(entry)})")
            if kinds[entry.label] > 1 and detail(entry)
            else entry
            for entry in entries
        ]
    return entries
