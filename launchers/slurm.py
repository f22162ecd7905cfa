"""Queueing through submitit. Only `squeue` is asked about jobs, so no accounting is needed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError
from submitit.helpers import clean_env

from launchers.cluster import Resources
from launchers.records import LaunchFolder, Stage, Submission
from launchers.scheduler import JobContext, JobState
from pipeline.artifacts.files import write_text
from pipeline.config.values import spans
from pipeline.errors import InputError, PipelineError

_ENDED = {
    *("completed", "failed", "cancelled", "timeout", "preempted"),
    *("node_fail", "boot_fail", "out_of_memory", "deadline"),
}
# The choice of clusters goes into the script, where the job's own srun does not inherit it.
_KEPT_FOR_SBATCH = re.compile(r"SLURM_CONF|SBATCH_(?!CLUSTERS$)")
# These variables would make squeue and scancel look elsewhere, or skip some of our jobs.
_FILTERS = re.compile(r"SQUEUE_|SCANCEL_|SLURM_CLUSTERS$")


class _Executor(SlurmExecutor):
    """Submits a command line, where submitit would submit a pickled callable.

    That way the script shows what will run, and an array may have any elements. It also keeps the
    user's paths out of submitit's folder patterns, which would replace `%j` or `%t` in a name.
    """

    def __init__(self, parameters: Mapping[str, Any], options: Sequence[str] = ()) -> None:
        self._scratch, self._options = tempfile.TemporaryDirectory(), options
        super().__init__(self._scratch.name)
        self.update_parameters(**parameters)

    @classmethod
    def affinity(cls) -> int:
        return 2  # Scripts can be written where SLURM is not installed.

    def text(self, command: str) -> str:
        with self._scratch:
            return self._make_submission_file_text(command, "")

    def queue(self, command: str) -> tuple[str, str | None]:
        """Return the job's id, and the cluster that took it if sbatch was given any to choose."""
        with self._scratch:
            job = self._submit_command(command).job_id
        cluster = re.search(r" on cluster (\S+)", self._answer)
        return job, cluster[1] if cluster else None

    def _get_job_id_from_submission_command(self, string: str) -> str:  # type: ignore[override]
        self._answer = string
        return super()._get_job_id_from_submission_command(string)

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        return ["sbatch", *self._options, str(submission_file_path)]


class Slurm:
    """The scheduler for a SLURM cluster."""

    def __init__(self, launch: LaunchFolder) -> None:
        self._launch = launch

    def script(self, stage: Stage, context: JobContext) -> str:
        return _Executor(self._parameters(stage, context)).text(_command(stage, context))

    def verify(self, stages: Sequence[Stage], context: JobContext) -> None:
        for stage in {stage.kind: stage for stage in stages}.values():
            script = self.script(stage, context)
            with _outside_any_job():
                answer = _run("sbatch", "--test-only", script=script)
            # Nodes that are only down for now are no reason to refuse.
            if answer.returncode and "down, drained or reserved" not in answer.stderr:
                raise _refusal(stage, answer.stderr)

    def submit(self, submission: Submission, context: JobContext) -> None:
        queued: dict[str, str] = {}
        try:
            for stage in submission.stages:
                if not stage.finished:
                    stage.job, cluster = self._queue(stage, context, queued, submission)
                    queued[stage.name] = stage.job
                    cluster = cluster or self._local_cluster
                    submission = submission.model_copy(update={"slurm_cluster": cluster})
                    write_text(self._launch.script_file(stage.job), self.script(stage, context))
                    submission.write(self._launch.submission_file)
        except BaseException:
            if queued:
                _run("scancel", *self._cluster_option(submission), *reversed(queued.values()))
            raise

    def job_states(self, submission: Submission) -> dict[str, JobState]:
        tasks = {task for stage in submission.stages for task in stage.tasks}
        names = ",".join({self._job_name(stage) for stage in submission.stages})
        # Ask by name, because squeue fails on an id that it has forgotten.
        options = ["-h", "--all", "--array", "-t", "all", f"--name={names}", "-o", "%i|%T|%r"]
        answer = _run("squeue", *self._cluster_option(submission), *options)
        if answer.returncode:
            raise PipelineError(f"SLURM does not answer: {' '.join(answer.stderr.split())}")
        rows = (line.split("|", 2) for line in answer.stdout.splitlines() if "|" in line)
        return {
            task: JobState(state.lower(), state.lower() not in _ENDED, reason.replace("None", ""))
            for task, state, reason in rows
            if task in tasks
        }

    def cancel(self, submission: Submission) -> None:
        alive = {task for task, job in self.job_states(submission).items() if job.alive}
        # In reverse order, or a stage could start when the one before it ends.
        jobs = [
            stage.job
            for stage in reversed(submission.stages)
            if stage.job and alive & set(stage.tasks)
        ]
        if (
            jobs
            and (answer := _run("scancel", *self._cluster_option(submission), *jobs)).returncode
        ):
            raise PipelineError(f"SLURM did not cancel the jobs: {' '.join(answer.stderr.split())}")

    def _queue(
        self, stage: Stage, context: JobContext, queued: Mapping[str, str], submission: Submission
    ) -> tuple[str, str | None]:
        parameters, options = self._parameters(stage, context), []
        if dependency := _dependency(stage, queued):
            options.append(f"--dependency={dependency}")
        if queued and "clusters" in parameters["additional_parameters"]:
            # A job can only wait for jobs on its own cluster, so all follow the first one.
            options.append(f"--clusters={submission.slurm_cluster}")
        try:
            with _outside_any_job():
                return _Executor(parameters, options).queue(_command(stage, context))
        except FailedJobError as error:
            raise _refusal(stage, str(error)) from None

    @cached_property
    def _local_cluster(self) -> str | None:
        """The name of the cluster that this machine belongs to."""
        name = re.search(r"^ClusterName *= *(\S+)", _run("scontrol", "show", "config").stdout, re.M)
        return name[1] if name else None

    def _cluster_option(self, submission: Submission) -> list[str]:
        """The option needs SLURM's accounting database, so it is left out for the local cluster."""
        name = submission.slurm_cluster
        return [f"--clusters={name}"] if name and name != self._local_cluster else []

    def _job_name(self, stage: Stage) -> str:
        """A name that has only harmless characters, and stays the same if the folder moves."""
        return f"ncat-{stage.kind}-{re.sub(r'[^A-Za-z0-9.=_-]+', '_', stage.title)[:40]}"

    def _parameters(self, stage: Stage, context: JobContext) -> dict[str, Any]:
        resources, cluster = context.resources(stage), context.cluster
        options: dict[str, Any] = {
            "output": _log_pattern(self._launch.logs, stage),
            "requeue": True,
            # Otherwise a job whose dependency failed would stay pending for ever.
            "kill-on-invalid-dep": "yes",
        }
        if stage.shards:
            throttle = f"%{cluster.array_throttle}" if cluster.array_throttle else ""
            options["array"] = spans(stage.shards_to_do, ",") + throttle
        for name, value in resources.sbatch.items():
            if (value or "").lower() != "false":
                options[name] = True if value is None or value.lower() == "true" else value
        if clusters := cluster.slurm_clusters or _clusters_from_environment():
            options["clusters"] = clusters
        environment = {"OMP_NUM_THREADS": str(resources.cpus_per_rank)}
        waits = _dependency(stage, {name: f"<{name}>" for name in stage.needs + stage.follows})
        notes = [f"# Where not yet done, sbatch is given --dependency={waits!r}."] if waits else []
        return {
            "job_name": self._job_name(stage),
            **resources.model_dump(
                include={"partition", "account", "qos", "constraint", "nodes", "time"}
            ),
            "ntasks_per_node": resources.ranks_on_a_node,
            "cpus_per_task": resources.cpus_per_rank,
            "mem": resources.memory,
            **_gpu_request(resources),
            "signal_delay_s": min(cluster.warning_seconds, resources.time * 60 // 4),
            "wckey": None,
            "stderr_to_stdout": True,
            "use_srun": False,
            "additional_parameters": options,
            "setup": notes + context.preamble(stage, environment),
        }


def _command(stage: Stage, context: JobContext) -> str:
    resources = context.resources(stage)
    srun = [
        "srun",
        "--export=ALL",
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--cpu-bind=none",
        # Since SLURM 22.05, srun does not take this from the job.
        f"--cpus-per-task={resources.cpus_per_rank}",
    ]
    asked = f"{resources.sbatch} {resources.environment}"
    if not (resources.gpus_per_node or "gpu" in asked or "CUDA_VISIBLE_DEVICES" in asked):
        # Where SLURM does not confine devices, a job that asked for no GPU would take another's.
        srun += ["env", "CUDA_VISIBLE_DEVICES="]
    requeues = 0 if stage.kind == "check" else context.cluster.max_requeues
    return "\n".join(
        [
            shlex.join([*srun, sys.executable, "-u", *context.job_arguments(stage)]),
            f"exec {shlex.quote(sys.executable)} -m launchers.requeue $? {requeues}",
        ]
    )


def _log_pattern(folder: Path, stage: Stage) -> str:
    # A line break would end the #SBATCH comment, and a backslash turns SLURM's patterns off.
    if re.search(r"[\n\r\\]", str(folder)):
        raise InputError(
            f"SLURM cannot write logs in {str(folder)!r}. "
            "Use an --out with no backslash or line break."
        )
    return str(folder).replace("%", "%%") + ("/%A_%a.log" if stage.shards else "/%j.log")


def _gpu_request(resources: Resources) -> dict[str, str]:
    """The request never uses --gpus-per-task, which hides the other GPUs of a node from NCCL."""
    if not resources.gpus_per_node:
        return {}
    count = ":".join(filter(None, [resources.gpu_type, str(resources.gpus_per_node)]))
    return {"gres": f"gpu:{count}"} if resources.gpu_request == "gres" else {"gpus_per_node": count}


def _dependency(stage: Stage, jobs: Mapping[str, str]) -> str:
    kinds = {"afterok": stage.needs, "afterany": stage.follows}
    return ",".join(
        f"{kind}:{jobs[name]}" for kind, names in kinds.items() for name in names if name in jobs
    )


def _refusal(stage: Stage, answer: str) -> InputError:
    reasons = (line.replace("sbatch: error: ", "").strip() for line in answer.splitlines())
    return InputError(
        f"SLURM refused the {stage.kind} job: {'; '.join(filter(None, reasons))}. "
        "Nothing is queued. Change the cluster file; `sinfo` shows what there is."
    )


def _clusters_from_environment() -> str | None:
    return os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide SLURM's variables. Jobs submitted from inside a job would inherit its resources."""
    kept = {name: value for name, value in os.environ.items() if _KEPT_FOR_SBATCH.match(name)}
    with clean_env():
        os.environ.update(kept)
        yield


def _run(*command: str, script: str = "") -> subprocess.CompletedProcess[str]:
    if not shutil.which(command[0]):
        raise InputError(
            f"There is no {command[0]} here. Run this on the cluster's login node, "
            "or use --cluster local."
        )
    environment = {name: value for name, value in os.environ.items() if not _FILTERS.match(name)}
    return subprocess.run(command, input=script, env=environment, capture_output=True, text=True)
