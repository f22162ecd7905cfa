"""What SLURM and this machine have in common as places to run a chain."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

from launchers.cluster import Cluster, Resources
from launchers.records import LaunchFolder, Stage, Submission

SCHEDULERS = {"slurm": "launchers.slurm:Slurm", "local": "launchers.local:Local"}


class JobState(NamedTuple):
    """A job as its scheduler sees it."""

    state: str  # in lower case, such as pending, running or timeout
    alive: bool
    reason: str = ""


@dataclass(frozen=True)
class JobContext:
    """What a job's script is made from: the cluster, the copy of the code, and a folder."""

    cluster: Cluster
    code: Path
    directory: Path  # where the user submitted from; their code may open files relative to it

    def resources(self, stage: Stage) -> Resources:
        if stage.kind == "check":
            return self.cluster.train.model_copy(update={"time": min(5, self.cluster.train.time)})
        return getattr(self.cluster, stage.kind)

    def preamble(self, stage: Stage, environment: Mapping[str, str]) -> list[str]:
        """A script's first lines. They change to the code's copy, so `python -m` runs that."""
        resources = self.resources(stage)
        variables = {**environment, **resources.environment}
        return [
            *(["set -e", *resources.setup, "set +e"] if resources.setup else []),
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            "unset PYTHONSAFEPATH",
            f"cd {shlex.quote(str(self.code))} || exit",
        ]

    def job_arguments(self, stage: Stage) -> list[str]:
        """What follows `python` to run one rank of the stage."""
        options = [f"--directory={self.directory}"]
        if stage.shards:
            options.append(f"--shards={stage.shards}")
        if self.resources(stage).gpus_per_node:
            options.append("--expect-gpu")
        if self.cluster.stage_data_to and stage.data:
            options += [f"--copy={stage.data}", f"--copy-to={self.cluster.stage_data_to}"]
            options.append(f"--copy-name={stage.data_fingerprint}")
        return ["-m", "launchers.job", *options, stage.kind, *stage.words]


class Scheduler(Protocol):
    """Something that runs the stages of a chain: SLURM, or this machine."""

    def script(self, stage: Stage, context: JobContext) -> str: ...

    def verify(self, stages: Sequence[Stage], context: JobContext) -> None:
        """Raise an error for a stage that could never run. Nothing is queued."""

    def submit(self, submission: Submission, context: JobContext) -> None:
        """Queue every unfinished stage or none, give each its `job`, and record them."""

    def job_states(self, submission: Submission) -> dict[str, JobState]:
        """Each task's state by its id. Tasks that the scheduler has forgotten are left out."""

    def cancel(self, submission: Submission) -> None: ...


def scheduler_for(name: str, launch: LaunchFolder) -> Scheduler:
    return resolve_name(SCHEDULERS[name])(launch)


def live_tasks(launch: LaunchFolder) -> list[str]:
    if not launch.submission_file.exists():
        return []
    submission = launch.submission()
    job_states = scheduler_for(submission.scheduler, launch).job_states(submission)
    return [task for task, job in job_states.items() if job.alive]
