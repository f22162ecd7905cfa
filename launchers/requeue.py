"""The last line of a batch script: `python -m launchers.requeue STATUS MAX_REQUEUES`.

A job that stopped on request goes back in the queue, and one that crashed does not. After
preemption or the loss of a node, SLURM requeues the job itself and this never runs.
"""

import os
import subprocess
import sys

from pipeline.errors import Stopped


def main(status: int, max_requeues: int) -> int:
    job = os.environ["SLURM_JOB_ID"]
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        # The last element's own id is the whole array's.
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    # A cancelled job is no longer RUNNING, so it stays cancelled.
    if status == Stopped.exit_status and _is_running(job):
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= max_requeues:
            print(f"Not requeued, as max_requeues={max_requeues} is used up.")
        else:
            print("Requeueing, as it was asked to stop.", flush=True)
            subprocess.run(["scontrol", "requeue", job], check=False)
    return status


def _is_running(job: str) -> bool:
    command = ["squeue", "-h", "-j", job, "-o", "%T"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return answer.stdout.strip() == "RUNNING"


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
