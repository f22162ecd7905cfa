"""The last line of a batch script: `python -m launchers.requeue STATUS MAX_REQUEUES`.

A job goes back in the queue if it stopped on request or lost a node. A crash does not.
"""

import os
import subprocess
import sys

from pipeline.errors import Stopped

SECONDS_TO_ANSWER = 20


def main(status: int, max_requeues: int) -> int:
    job = os.environ["SLURM_JOB_ID"]
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        # The last element's own id is the whole array's.
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    # A cancelled job is no longer RUNNING, and nor is one that SLURM is requeueing by itself.
    if status == 0 or not _is_running(job):
        return status
    if status != Stopped.exit_status and _all_nodes_answer():
        return status
    reason = "it was asked to stop" if status == Stopped.exit_status else "a node was lost"
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= max_requeues:
        print(f"Not requeued, though {reason}: max_requeues={max_requeues} is used up.")
    elif _is_running(job):
        print(f"Requeueing, as {reason}.", flush=True)
        subprocess.run(["scontrol", "requeue", job], check=False)
    return status


def _is_running(job: str) -> bool:
    command = ["squeue", "-h", "-j", job, "-o", "%T"]
    return (
        subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
        == "RUNNING"
    )


def _all_nodes_answer() -> bool:
    """SLURM takes minutes to notice a dead node, and by then the job would have failed."""
    command = ["srun", "--overlap", "true"]
    try:
        return subprocess.run(command, timeout=SECONDS_TO_ANSWER, check=False).returncode == 0
    except subprocess.TimeoutExpired:
        return False


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
