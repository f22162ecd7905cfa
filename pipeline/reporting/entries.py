"""A finished evaluation, as a report sees it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.artifacts.evaluations import Arrays, EvaluationFolder, Results
from pipeline.errors import InputError

UNTRUSTED, UNFINISHED, SEE_WARNING = "UNTRUSTED", "unfinished", "see warning"
AUTOATTACK = "standard"  # the suite that is AutoAttack and nothing else


@dataclass(frozen=True)
class Entry:
    label: str
    folder: EvaluationFolder
    results: Results
    verdicts: Arrays
    run: Path  # where the model is now, if that is known, and else where it was
    is_part: bool = False  # whether it has only some of its evaluation's attacks

    @classmethod
    def read(cls, folder: EvaluationFolder) -> "Entry":
        results, verdicts = folder.results(), folder.verdicts()
        figures = {name: threat.accuracy for name, threat in results.threats.items()}
        figures |= results.robust | {"clean": results.clean}
        if any(
            len(verdicts.get(name, ())) != results.images or verdicts[name].mean() != figure
            for name, figure in figures.items()
        ):
            raise InputError(
                f"{folder.verdicts_file} does not agree with the results beside it. "
                f"`ncat-pipeline aggregate {folder.path}` writes both again."
            )
        return cls(results.model.name, folder, results, verdicts, Path(results.model.source))

    def scores(self) -> Arrays:
        """Each image's score for `clean`, `union`, `average` and each threat."""
        in_union = np.stack([self.verdicts[name] for name in self.results.radii])
        summaries = {"union": in_union.min(0), "average": in_union.mean(0)}
        return summaries | {name: self.verdicts[name] for name in ("clean", *self.results.threats)}

    def autoattack_alone(self) -> "Entry | None":
        """This entry as AutoAttack alone would have left it, if other attacks ran beside that."""
        results = self.results
        columns = {name: self.verdicts.get(f"autoattack:{name}") for name in results.threats}
        verdicts = {name: column for name, column in columns.items() if column is not None}
        if not (results.autoattack and verdicts):
            return None
        threats = {
            name: results.threats[name].model_copy(
                update={"accuracy": float(column.mean()), "attack": AUTOATTACK}
            )
            for name, column in verdicts.items()
        }
        alone = results.model_copy(
            update=dict(results.autoattack, suite=AUTOATTACK, threats=threats)
        )
        label = f"{self.label}, AutoAttack alone"
        return replace(
            self, label=label, results=alone, verdicts=self.verdicts | verdicts, is_part=True
        )

    @property
    def marks(self) -> tuple[str, ...]:
        """The words that follow this entry's name wherever its figures appear."""
        results, model = self.results, self.results.model
        marks = {
            UNTRUSTED: not results.trusted,
            f"{UNFINISHED} at step {model.step} of {model.total_steps}": model.unfinished,
            SEE_WARNING: results.warnings,
        }
        return tuple(mark for mark, applies in marks.items() if applies)

    @property
    def marked_label(self) -> str:
        return marked(self.label, self.marks)


def marked(label: str, marks: tuple[str, ...]) -> str:
    return f"{label} ({', '.join(marks)})" if marks else label
