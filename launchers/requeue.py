"""The last line of a batch script: `python -m launchers.requeue STATUS MAX_REQUEUES`.

A job that stopped on request goes back in the queue, and one that crashed does not. After
preemption or the loss of a node, SLURM requeues the job itself and this never runs.

The decision comes from the records that the ranks wrote. The exit status of srun cannot be used,
because srun ends the remaining ranks when the first one exits with an error, and then reports the
highest status among them.
"""

import subprocess
import sys
import time
from pathlib import Path

from launchers.records import LaunchFolder, current_attempt, current_task, overall_outcome
from pipeline.errors import Stopped

_TRIES, _SECONDS_BETWEEN_TRIES = 6, 5


def main(srun_status: int, max_requeues: int) -> int:
    """Requeue the job if it should be, and return the batch script's exit status."""
    task, attempt = current_task(), current_attempt()
    endings = LaunchFolder(Path.cwd().parent).endings(task)
    outcome = overall_outcome([ending for ending in endings if ending.attempt == attempt])
    if outcome == "done":
        return 0
    if outcome != "stopped":
        return srun_status or 1
    # A cancelled job is no longer RUNNING, so it stays cancelled.
    if _ask_slurm("squeue", "-h", "-j", task, "-o", "%T") == "RUNNING":
        if attempt >= max_requeues:
            print(f"Not requeued, as max_requeues={max_requeues} is used up.")
        else:
            print("Requeueing, as it was asked to stop.", flush=True)
            _ask_slurm("scontrol", "requeue", task)
    return Stopped.exit_status


def _ask_slurm(*command: str) -> str:
    """Return the command's output. It is tried several times, as a busy controller times out."""
    for _ in range(_TRIES):
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        if not answer.returncode:
            return answer.stdout.strip()
        time.sleep(_SECONDS_BETWEEN_TRIES)
    print(f"Not requeued, as {command[0]} failed: {' '.join(answer.stderr.split())}.")
    return ""


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
