"""The `launch` folder: what was submitted, the logs of its jobs, and how each of them ended."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pipeline.artifacts.files import LAUNCH_FOLDER, Record
from pipeline.errors import InputError

LOCAL_TASK_VARIABLE = "NCAT_LOCAL_TASK"

Outcome = Literal["done", "stopped", "failed", "lost contact"]


class Stage(BaseModel):
    """One job of a chain."""

    name: str
    kind: Literal["train", "evaluate", "report", "check"]
    title: str  # the name of its run or evaluation
    words: list[str]  # the job's arguments; for `train` and `evaluate`, those of ncat-pipeline
    finished: bool = False  # it was done before this submission, so it is not queued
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


class Submission(Record):
    """The stages that were last submitted from a folder, and where they were sent."""

    scheduler: Literal["slurm", "local"]
    host: str
    stages: list[Stage]
    slurm_cluster: str | None = None  # SLURM's name for the cluster that took the jobs


class Ending(Record):
    """How one rank of a job ended. The rank writes this itself."""

    outcome: Outcome
    cause: str
    rank: int
    host: str
    time: float
    attempt: int = 0  # how often the job had been requeued


def overall_outcome(endings: Sequence[Ending]) -> Outcome | None:
    """How a job ended, whatever the order in which its ranks exited.

    A rank only records "stopped" once the work is saved, so one such record is enough. The others
    may have been ended before they could write theirs.
    """
    if any(ending.rank == 0 and ending.outcome == "done" for ending in endings):
        return "done"
    by_precedence: list[Outcome] = ["failed", "stopped", "lost contact"]
    outcomes = {ending.outcome for ending in endings}
    return next((outcome for outcome in by_precedence if outcome in outcomes), None)


def current_task() -> str:
    """The id of the job, or of the array element, that this process belongs to."""
    if task := os.environ.get(LOCAL_TASK_VARIABLE):
        return task
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def current_attempt() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


@dataclass(frozen=True)
class LaunchFolder:
    """The paths within the `launch` folder of a run, a sweep or an evaluation."""

    path: Path

    @classmethod
    def inside(cls, folder: Path) -> "LaunchFolder":
        return cls(folder.resolve() / LAUNCH_FOLDER)

    @classmethod
    def find(cls, folder: Path) -> list["LaunchFolder"]:
        """The launches that concern this folder. For a run in a sweep, that includes the sweep."""
        places = [folder, *sorted(folder.glob("evaluations/*"))]
        found = [launch for launch in map(cls.inside, places) if launch.submission_file.exists()]
        sweep = cls.inside(folder.resolve().parent)
        if sweep.submission_file.exists() and f"train {folder.resolve().name}" in (
            stage.name for stage in sweep.submission().stages
        ):
            found.insert(0, sweep)
        if not found:
            raise InputError(
                f"Nothing was submitted in {folder}. Name the --out folder of ncat-launch."
            )
        return found

    @property
    def submission_file(self) -> Path:
        return self.path / "submission.json"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def submission(self) -> Submission:
        return Submission.read(self.submission_file)

    def script_file(self, job: str) -> Path:
        return self.logs / f"{job}.sh"

    def job_log(self, task: str) -> Path:
        return self.logs / f"{task}.log"

    def rank_log(self, task: str, rank: int) -> Path:
        return self.logs / f"{task}-rank{rank}.log"

    def progress_file(self, task: str) -> Path:
        return self.logs / f"{task}-progress.json"

    def port_file(self, task: str, attempt: int) -> Path:
        return self.path / "ports" / f"{task}-{attempt}"

    def ending_file(self, task: str, rank: int) -> Path:
        return self.logs / f"{task}-rank{rank}.json"

    def endings(self, task: str) -> list[Ending]:
        """The records that the task's ranks wrote as they ended, earliest first."""
        paths = self.logs.glob(f"{task}-rank*.json")
        return sorted(map(Ending.read, paths), key=lambda ending: ending.time)
