"""The run folder, and the rule for what may resume in it."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.artifacts.files import Record, write_text
from pipeline.config.documents import differences
from pipeline.config.recipe import Recipe
from pipeline.config.scaling import check_ranks_can_resume, fit_to_ranks
from pipeline.errors import InputError

RUN_FILE = "run.json"


class RunRecord(Record):
    requested: Recipe
    recipe: Recipe  # as requested, unless the batch grew to fit the ranks
    data_path: str
    data_name: str
    data_fingerprint: str
    extra_fingerprint: str | None = None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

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
        return RunRecord.read(self.path / RUN_FILE)

    def settle_recipe(
        self, requested: Recipe, fingerprints: tuple[str, str | None], ranks: int
    ) -> Recipe:
        """The recipe to run here: fitted to the ranks if the run is new, else as it was saved."""
        if not self.exists():
            return fit_to_ranks(requested, ranks)
        saved = self.record()
        changes = differences(saved.requested.identity(), requested.identity())
        if changes and requested.identity() != saved.recipe.identity():
            raise InputError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}. "
                "Resume it with its own settings, or start anew with another --out."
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
        fitted = saved.recipe.identity()["train"]
        return requested.model_copy(update={"train": requested.train.model_copy(update=fitted)})

    def save(self, record: RunRecord) -> None:
        if self.exists():
            record = record.model_copy(update={"requested": self.record().requested})
        record.write(self.path / RUN_FILE)
        write_text(self.path / "config.yaml", record.recipe.to_yaml())
        self.checkpoints.mkdir(exist_ok=True)
