"""The same chain with no SLURM: a process in the background runs the stages in turn."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from launchers.records import LOCAL_TASK_VARIABLE, LaunchFolder, Stage, Submission
from launchers.scheduler import JobContext, JobState
from pipeline.artifacts.files import Record, write_text
from pipeline.errors import InputError
from pipeline.runtime.torchrun import torchrun_command

# The runner touches its state file this often, so that other hosts can tell that it is alive.
_HEARTBEAT_SECONDS, _SILENCE_SECONDS = 10, 300


class RunnerState(Record):
    """The background process, and the state of each task that it was given."""

    pid: int
    tasks: dict[str, str]


class Local:
    """The scheduler for this machine."""

    def __init__(self, launch: LaunchFolder) -> None:
        self._launch, self._state_file = launch, launch.path / "local.json"

    def script(self, stage: Stage, context: JobContext) -> str:
        resources, environment = context.resources(stage), {}
        if "cpus_per_rank" in resources.model_fields_set:
            environment["OMP_NUM_THREADS"] = str(resources.cpus_per_rank)
        command = shlex.join(
            [
                *torchrun_command(resources.ranks),
                "--no-python",
                sys.executable,
                "-u",
                *context.job_arguments(stage),
            ]
        )
        return "\n".join(
            ["#!/bin/bash", *context.preamble(stage, environment), f"exec {command}\n"]
        )

    def verify(self, stages: Sequence[Stage], context: JobContext) -> None:
        if context.cluster.train.nodes > 1:
            raise InputError(
                "A local cluster is one node. Leave out --nodes, or set ranks_per_node."
            )

    def submit(self, submission: Submission, context: JobContext) -> None:
        number = len(list(self._launch.logs.glob("*.sh")))
        for stage in submission.stages:
            if not stage.finished:
                number += 1
                stage.job = str(number)
                write_text(self._launch.script_file(stage.job), self.script(stage, context))
        submission.write(self._launch.submission_file)
        with (self._launch.logs / "runner.log").open("ab") as log:
            runner = subprocess.Popen(
                [sys.executable, "-m", "launchers.local"],
                cwd=context.code,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        tasks = {task: "pending" for stage in submission.stages for task in stage.tasks}
        RunnerState(pid=runner.pid, tasks=tasks).write(self._state_file)
        assert runner.stdin
        runner.stdin.close()  # The runner waits for this, so that its state file exists.

    def job_states(self, submission: Submission) -> dict[str, JobState]:
        if not self._state_file.exists():
            return {}
        runner_alive = self._runner_is_alive(submission.host)
        return {
            task: JobState(state, alive)
            for task, state in RunnerState.read(self._state_file).tasks.items()
            if not (alive := state in ("pending", "running")) or runner_alive
        }

    def cancel(self, submission: Submission) -> None:
        if submission.host != socket.gethostname():
            raise InputError(f"The chain runs on {submission.host}. Cancel it there.")
        os.kill(RunnerState.read(self._state_file).pid, signal.SIGTERM)

    def run(self) -> None:
        """Run the stages in turn. This is the background process."""
        cancelled, process = False, None

        def cancel(*_: object) -> None:
            nonlocal cancelled
            cancelled = True
            if process:
                process.terminate()

        signal.signal(signal.SIGTERM, cancel)
        sys.stdin.read()
        state, failed = RunnerState.read(self._state_file), set[str]()
        for stage in self._launch.submission().stages:
            for task in stage.tasks:
                outcome = "cancelled"
                if not cancelled and failed.isdisjoint(stage.needs):
                    state.tasks[task] = "running"
                    state.write(self._state_file)
                    process = self._start(stage, task)
                    if self._wait(process) == 0:
                        outcome = "completed"
                    elif not cancelled:
                        outcome = "failed"
                if outcome != "completed":
                    failed.add(stage.name)
                state.tasks[task] = outcome
                state.write(self._state_file)

    def _start(self, stage: Stage, task: str) -> subprocess.Popen[bytes]:
        with self._launch.job_log(task).open("ab") as log:
            command = ["bash", str(self._launch.script_file(stage.job or ""))]
            return subprocess.Popen(
                command, env=os.environ | {LOCAL_TASK_VARIABLE: task}, stdout=log, stderr=log
            )

    def _wait(self, process: subprocess.Popen[bytes]) -> int:
        while process.poll() is None:
            with suppress(OSError):
                os.utime(self._state_file)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_HEARTBEAT_SECONDS)
        return process.returncode

    def _runner_is_alive(self, host: str) -> bool:
        if time.time() - self._state_file.stat().st_mtime > _SILENCE_SECONDS:
            return False
        if host != socket.gethostname():
            return True
        try:
            runner = psutil.Process(RunnerState.read(self._state_file).pid)
            return runner.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


if __name__ == "__main__":
    Local(LaunchFolder(Path.cwd().parent)).run()
