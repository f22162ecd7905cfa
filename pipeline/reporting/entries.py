"""What a report is about: the finished evaluations and the runs under some paths."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.artifacts.evaluations import PLAN_FILE, Arrays, EvaluationFolder, Results
from pipeline.artifacts.runs import RunFolder
from pipeline.errors import InputError

log = logging.getLogger(__name__)

_SEARCH_DEPTH = 3


@dataclass(frozen=True)
class Entry:
    label: str
    folder: EvaluationFolder
    results: Results
    verdicts: Arrays

    @classmethod
    def read(cls, folder: EvaluationFolder) -> "Entry":
        results, verdicts = folder.results(), folder.verdicts()
        figures = {"clean": results.clean} | results.robust
        figures |= {"ppgd": results.ppgd.accuracy} if results.ppgd else {}
        if any(
            len(verdicts.get(name, ())) != results.images or verdicts[name].mean() != figure
            for name, figure in figures.items()
        ):
            raise InputError(
                f"{folder.verdicts_file} does not agree with the results beside it. "
                f"`ncat-pipeline aggregate {folder.path}` writes both again."
            )
        return cls(results.model.name, folder, results, verdicts)

    def scores(self) -> Arrays:
        """Each image's score for `clean`, `union`, `average`, each norm and any `ppgd`."""
        right = {norm: self.verdicts[norm] for norm in self.results.radii}
        stacked = np.stack(list(right.values()))
        return (
            {
                "clean": self.verdicts["clean"],
                "union": stacked.min(0),
                "average": stacked.mean(0),
            }
            | right
            | ({"ppgd": self.verdicts["ppgd"]} if self.results.ppgd else {})
        )


def collect(paths: Sequence[Path]) -> tuple[list[Entry], list[RunFolder]]:
    """A path is an evaluation, a run, or a folder that holds some, such as a sweep's."""
    entries: dict[Path, Entry] = {}
    runs: dict[Path, RunFolder] = {}
    for path in paths:
        if not (places := list(_search(path.resolve(), _SEARCH_DEPTH))):
            raise InputError(
                f"{path} holds no run and no evaluation. Name the --out folder of one."
            )
        for place in places:
            folder = EvaluationFolder(place)
            if RunFolder(place).exists():
                runs[place] = RunFolder(place)
            elif folder.results_file.exists() or place == path.resolve():
                entries[place] = Entry.read(folder)
            else:
                log.warning("%s is not finished, and is left out.", place)
    for entry in entries.values():
        # The folder above comes first, since a run may have moved since it was evaluated.
        for place in (entry.folder.path.parent.parent, Path(entry.results.model.source)):
            if RunFolder(place).exists() and _trained(RunFolder(place), entry):
                runs.setdefault(place, RunFolder(place))
                break
    return _labelled_apart(list(entries.values())), list(runs.values())


def _trained(run: RunFolder, entry: Entry) -> bool:
    recipe = entry.results.model.recipe
    return recipe is not None and run.record().recipe.identity() == recipe.identity()


def _search(path: Path, depth: int) -> Iterator[Path]:
    if (path / PLAN_FILE).is_file() or RunFolder(path).exists():
        yield path
    if depth and path.is_dir() and not (path / PLAN_FILE).is_file():
        for child in sorted(path.iterdir()):
            yield from _search(child, depth - 1)


def _labelled_apart(entries: list[Entry]) -> list[Entry]:
    """Where labels are the same, add the first details that tell them apart."""
    for detail in (
        lambda entry: entry.results.model.weights or "",
        lambda entry: entry.results.suite,
        lambda entry: Path(entry.results.model.source).parent.name,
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
