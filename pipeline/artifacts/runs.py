"""The run folder, and the rule for what may resume in it."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from pipeline.artifacts.files import Record, replacing, write_text
from pipeline.artifacts.headers import read_header
from pipeline.artifacts.positions import Position, is_finished, newest_step
from pipeline.config.documents import differences
from pipeline.config.recipe import Recipe
from pipeline.config.scaling import check_ranks_can_resume
from pipeline.errors import InputError

RUN_FILE = "run.json"
_FITTED_TO_RANKS = {"batch_size", "micro_batch", "learning_rate", "muon_rate"}


class RunRecord(Record):
    """What a run was asked to do, on which data, and how far it has been saved."""

    newest_format: ClassVar[int] = 2

    format: int = 2
    requested: Recipe
    recipe: Recipe  # as requested, unless the batch grew to fit the ranks
    data_path: str
    data_name: str
    data_fingerprint: str
    extra_fingerprint: str | None = None
    method_digest: str | None = None  # of the code of a user's method
    # These are written after each checkpoint, so they tell what is missing if one is deleted.
    saved_step: int = 0
    finished: bool = False
    step_forms: dict[str, str] = Field(default_factory=dict)  # what `auto` chose, by hardware

    @property
    def fingerprints(self) -> tuple[str, str | None]:
        return self.data_fingerprint, self.extra_fingerprint


class SavedAt(Record):
    """The part of a weights file's header that says when it was saved."""

    newest_format: ClassVar[int] = 2

    step: int = 0
    total_steps: int = -1


@dataclass(frozen=True)
class RunFolder:
    """The files of one training run."""

    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def evaluations(self) -> Path:
        return self.path / "evaluations"

    def ema_file(self, which: str) -> Path:
        return self.checkpoints / f"{which}.safetensors"

    def exists(self) -> bool:
        return (self.path / RUN_FILE).is_file()

    def record(self) -> RunRecord:
        if not self.exists():
            raise InputError(
                f"{self.path} is not a run: it has no {RUN_FILE}. Name the --out folder of `train`."
            )
        record = RunRecord.read(self.path / RUN_FILE)
        if record.format == 1:
            record = record.model_copy(update={"format": 2, **self._progress_of_format_1()})
        return record

    def saved_at(self, which: str) -> SavedAt | None:
        return read_header(self.ema_file(which), SavedAt)

    def is_finished(self) -> bool:
        return self.exists() and self.record().finished

    def recipe_to_resume(
        self, requested: Recipe, fingerprints: tuple[str, str | None], ranks: int
    ) -> Recipe:
        """`requested` with the batch that this run began with, if it can go on with the run."""
        saved = self.record()
        changes = _changes(saved.requested, requested)
        if changes and _changes(saved.recipe, requested):
            keys = ("train.epochs", "train.steps", "train.extra_epochs")
            longer = any(each.startswith(keys) for each in changes)
            extra = ",".join(map(str, [*saved.recipe.train.extra_epochs, "N"]))
            raise InputError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}. Resume it "
                "with its own, which are in its config.yaml, or start anew with another --out."
                + (
                    f" To train it for N more epochs, give train.extra_epochs={extra}."
                    if longer
                    else ""
                )
            )
        if fingerprints[1] != saved.extra_fingerprint:
            raise InputError(
                f"{self.path} was trained with other extra images ({saved.recipe.data.extra}). "
                "Resume it with those, or start anew with another --out."
            )
        if fingerprints[0] != saved.data_fingerprint:
            raise InputError(
                f"{self.path} was trained on other data ({saved.data_name} at {saved.data_path}). "
                "Resume it with that --data, or start anew with another --out."
            )
        check_ranks_can_resume(saved.recipe, ranks)
        return requested.with_train(**saved.recipe.train.model_dump(include=_FITTED_TO_RANKS))

    def check_nothing_is_lost(self, step: int) -> None:
        """Refuse to train from `step` if that would overwrite work whose checkpoint is gone."""
        saved = self.record() if self.exists() else None
        if saved and step < saved.saved_step and (saved.finished or step == 0):
            raise InputError(
                f"{self.path} {'is finished' if saved.finished else 'has trained'}, but its last "
                "checkpoint is missing or damaged, so training here would overwrite its weights. "
                "Evaluate it as it is. To train on from its weights, use another --out and "
                f"model.weights={self.path}."
            )

    def save(self, record: RunRecord) -> None:
        """Write the record of a new run, or take over the recipe and the data's place from it."""
        if self.exists():
            saved, extra_epochs = self.record(), record.recipe.train.extra_epochs
            requested = saved.requested.with_train(extra_epochs=extra_epochs)
            changes = {
                "requested": requested,
                "recipe": record.recipe,
                "data_path": record.data_path,
                "method_digest": record.method_digest,
            }
            record = saved.model_copy(update=changes)
        record.write(self.path / RUN_FILE)
        write_text(self.path / "config.yaml", record.recipe.to_yaml())
        self.checkpoints.mkdir(exist_ok=True)

    def begin(self, position: Position, total_steps: int, step_forms: dict[str, str]) -> None:
        """Note where training starts. A finished run that is made longer keeps its old weights."""
        is_extended = position.finished and position.step < total_steps
        for which in ("best", "last") if is_extended else ():
            kept = self.ema_file(f"{which}-until-step-{position.step}")
            if self.ema_file(which).exists() and not kept.exists():
                with replacing(kept) as temporary:
                    shutil.copyfile(self.ema_file(which), temporary)
        finished = position.finished and not is_extended
        self.update(saved_step=position.step, finished=finished, step_forms=step_forms)

    def update(self, **fields: Any) -> None:
        self.record().model_copy(update=fields).write(self.path / RUN_FILE)

    def _progress_of_format_1(self) -> dict[str, Any]:
        """Format 1 did not record it, but the weights say at which step they were saved."""
        saved = self.saved_at("last") or self.saved_at("best") or SavedAt()
        step = newest_step(self.checkpoints)
        finished = (
            is_finished(self.checkpoints) if step >= saved.step else saved.step == saved.total_steps
        )
        return {"saved_step": max(step, saved.step), "finished": finished}


def _changes(saved: Recipe, requested: Recipe) -> list[str]:
    """What differs, apart from extra epochs that are added."""
    old, new = saved.identity(), requested.identity()
    # Format 1 stored every method's settings, not only those of the method that it names.
    old["method"] = {key: value for key, value in old["method"].items() if key in new["method"]}
    earlier = old["train"]["extra_epochs"]
    if new["train"]["extra_epochs"][: len(earlier)] == earlier:
        new["train"]["extra_epochs"] = earlier
    return differences(old, new)
