"""The status of each stage, from the scheduler and from the records that the jobs wrote."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from launchers.records import LaunchFolder, Stage, overall_outcome
from launchers.scheduler import JobState, scheduler_for
from pipeline.runtime.progress import ProgressRecord

_NEW_ATTEMPT = re.compile(
    r"^Requeueing, .*|\*\*\* JOB .* DUE TO (?:JOB REQUEUE|PREEMPTION|NODE FAILURE).*", re.M
)
_KILLED = re.compile(r"error: (\S+): tasks? ([\d,-]+): (?!Exited)(.+)")
_ENDED_BY_SLURM = re.compile(r"\*\*\* JOB .* CANCELLED AT \S+ (?:DUE TO ([A-Z ]+))?")
_TAIL_BYTES = 64_000


@dataclass(frozen=True)
class Status:
    """What `ncat-launch status` shows for a stage, or for one task of it."""

    state: str
    detail: str = ""
    alive: bool = False
    task: str = ""
    rank: int = 0  # the rank whose log best explains the state


def stage_statuses(launch: LaunchFolder) -> list[tuple[Stage, Status]]:
    submission = launch.submission()
    job_states = scheduler_for(submission.scheduler, launch).job_states(submission)
    return [(stage, _stage_status(launch, stage, job_states)) for stage in submission.stages]


def tail(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return file.read().decode(errors="replace")


def _stage_status(launch: LaunchFolder, stage: Stage, job_states: Mapping[str, JobState]) -> Status:
    if stage.finished:
        return Status("done", stage.output)
    tasks = [_task_status(launch, task, job_states.get(task)) for task in stage.tasks]
    if not tasks:
        return Status("not queued")
    order = ["failed", "running", "pending"]
    worst = min(
        tasks, key=lambda task: (task.state == "done", (*order, task.state).index(task.state))
    )
    if worst.state == "done":
        return Status("done", stage.output, task=worst.task)
    detail = worst.detail
    if stage.shards:
        states = Counter(task.state for task in tasks) + Counter(done=stage.shards - len(tasks))
        counts = ", ".join(f"{count} {state}" for state, count in states.items())
        detail = f"shards: {counts}." + (
            f" Shard {worst.task.partition('_')[2]}: {detail}" if detail else ""
        )
    return Status(worst.state, detail, any(task.alive for task in tasks), worst.task, worst.rank)


def _task_status(launch: LaunchFolder, task: str, job: JobState | None) -> Status:
    if job and job.alive:
        waiting = f"waiting for: {job.reason}" if job.state == "pending" and job.reason else ""
        progress = _progress(launch, task, with_time=job.state == "running")
        return Status(job.state, "; ".join(filter(None, [progress, waiting])), True, task)
    state, cause, rank = _ending(launch, task, job.state if job else "")
    return Status(state, cause, task=task, rank=rank)


def _progress(launch: LaunchFolder, task: str, *, with_time: bool) -> str:
    if not launch.progress_file(task).exists():
        return ""
    record = ProgressRecord.read(launch.progress_file(task))
    time_left = record.time_left if with_time else ""
    return f"{record.label.lower()} {record.done} of {record.total}{time_left}"


def _ending(launch: LaunchFolder, task: str, last_seen: str) -> tuple[str, str, int]:
    """The state of a task that has ended, its cause, and the rank that failed first.

    SLURM soon forgets a job, and a killed rank writes no record, so SLURM's own messages in the
    job's log are read too.
    """
    endings, whole_log = launch.endings(task), tail(launch.job_log(task))
    first = {ending.outcome: ending for ending in reversed(endings)}
    # Only the last attempt counts, unless that one never began.
    log = next((part for part in reversed(_NEW_ATTEMPT.split(whole_log)) if part.strip()), "")
    by_slurm = _ENDED_BY_SLURM.search(log)
    saved = first["stopped"].cause.partition(". ")[0] + ". " if "stopped" in first else ""

    if last_seen == "completed" or overall_outcome(endings) == "done":
        return "done", "", 0
    if failure := first.get("failed"):
        return "failed", f"rank {failure.rank} on {failure.host}: {failure.cause}", failure.rank
    if (
        last_seen == "cancelled"
        or (by_slurm and not by_slurm[1])
        or not (last_seen or whole_log or endings)
    ):
        began = launch.job_log(task).exists()
        return "cancelled", f"{saved}Submit again to continue." if began else "It never started.", 0
    if last_seen not in ("", "failed") or by_slurm:
        why = by_slurm[1].strip() if by_slurm else last_seen.replace("_", " ")
        return "failed", f"ended by SLURM ({why.lower()}). {saved}Submit again to continue.", 0
    if refusal := re.search(r"^Not requeued, (.*)", log, re.MULTILINE):
        return "stopped", f"not requeued, {refusal[1]} Submit again to continue.", 0
    if saved:
        return "stopped", f"{saved}Submit again to continue.", 0
    if killed := _KILLED.search(log):
        host, ranks, cause = killed.groups()
        return "failed", f"rank {ranks} on {host}: {cause}", int(re.split("[,-]", ranks)[0])
    if lost := first.get("lost contact"):
        return "failed", f"rank {lost.rank} on {lost.host}: {lost.cause}", lost.rank
    lines = (tail(launch.rank_log(task, 0)) or log).strip().splitlines()
    return "failed", lines[-1] if lines else "it wrote no log. Do the nodes share this folder?", 0
