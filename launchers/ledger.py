"""The `launch` folder: what was submitted, the code that it runs, its logs, and how it ended."""

import hashlib
import shutil
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pipeline.artifacts.files import LAUNCH_FOLDER, Record
from pipeline.errors import InputError

PACKAGES = ("pipeline", "launchers", "cluster_configs")


class Stage(BaseModel):
    """One job of a chain."""

    name: str
    kind: Literal["train", "evaluate", "report", "check"]
    title: str  # the name of its run or evaluation
    words: list[str]  # the job's arguments; for `train` and `evaluate`, those of ncat-pipeline
    finished: bool = False  # before this submission, so it is not queued
    needs: list[str] = []  # stages that must succeed first
    follows: list[str] = []  # stages that must end first, in any way
    shards: int = 0
    shards_to_do: list[int] = []
    data: str | None = None
    data_fingerprint: str | None = None
    output: str = ""
    job: str | None = None

    @property
    def tasks(self) -> list[str]:
        """The id of the job, or of each element of its array."""
        if self.job is None:
            return []
        return [f"{self.job}_{shard}" for shard in self.shards_to_do] or [self.job]


class Ledger(Record):
    scheduler: Literal["slurm", "local"]
    host: str
    stages: list[Stage]


class Ending(Record):
    """How one rank of a job ended, in its own words."""

    outcome: Literal["done", "stopped", "failed", "lost contact"]
    cause: str
    rank: int
    host: str
    time: float


@dataclass(frozen=True)
class LaunchFolder:
    path: Path

    @classmethod
    def inside(cls, folder: Path) -> "LaunchFolder":
        return cls(folder.resolve() / LAUNCH_FOLDER)

    @classmethod
    def find(cls, folder: Path) -> list["LaunchFolder"]:
        """A run's, a sweep's or an evaluation's launches. A run in a sweep has the sweep's."""
        places = [folder, *sorted(folder.glob("evaluations/*"))]
        found = [launch for launch in map(cls.inside, places) if launch.ledger_file.exists()]
        sweep = cls.inside(folder.resolve().parent)
        if sweep.ledger_file.exists() and f"train {folder.resolve().name}" in (
            stage.name for stage in sweep.ledger().stages
        ):
            found.insert(0, sweep)
        if not found:
            raise InputError(
                f"Nothing was submitted in {folder}. Name the --out folder of ncat-launch."
            )
        return found

    @property
    def ledger_file(self) -> Path:
        return self.path / "submission.json"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def ledger(self) -> Ledger:
        return Ledger.read(self.ledger_file)

    def script_file(self, job: str) -> Path:
        return self.logs / f"{job}.sh"

    def job_log(self, task: str) -> Path:
        return self.logs / f"{task}.log"

    def rank_log(self, task: str, rank: int) -> Path:
        return self.logs / f"{task}-rank{rank}.log"

    def ending_file(self, task: str, rank: int) -> Path:
        return self.logs / f"{task}-rank{rank}.json"

    def endings(self, task: str) -> list[Ending]:
        """Earliest first."""
        paths = self.logs.glob(f"{task}-rank*.json")
        return sorted(map(Ending.read, paths), key=lambda ending: ending.time)

    def code_folder(self) -> Path:
        """Where the code as it is now goes. Its name follows its contents."""
        digest = hashlib.sha256()
        for name, path in _source_files().items():
            digest.update(str(name).encode() + path.read_bytes())
        return self.path / f"code-{digest.hexdigest()[:10]}"

    def snapshot_code(self, folder: Path) -> None:
        for name, path in _source_files().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)


def _source_files() -> dict[Path, Path]:
    roots = [Path(str(files(package))) for package in PACKAGES]
    return {
        path.relative_to(root.parent): path
        for root in roots
        for path in sorted(root.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
