"""One rank of one stage, as srun or torchrun starts it in the copy of the code."""

import signal

if __name__ == "__main__":
    # These signals are held back from the start, until the pipeline has a handler that can save.
    # The empty handler is for afterwards, when they must not end a rank that is about to exit.
    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.pthread_sigmask(signal.SIG_BLOCK, {number})
        signal.signal(number, lambda *_: None)

import argparse
import logging
import os
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from launchers.records import (
    LOCAL_TASK_VARIABLE,
    Ending,
    LaunchFolder,
    Outcome,
    current_attempt,
    current_task,
)
from launchers.snapshot import USER_FOLDER
from launchers.staging import copy_to_node
from launchers.user_code import import_from_copies
from pipeline.cli import app
from pipeline.errors import LostContact, PipelineError, Stopped
from pipeline.runtime.logs import log_to_console
from pipeline.runtime.progress import PROGRESS_VARIABLE
from pipeline.runtime.threads import limit_thread_spinning

log = logging.getLogger("pipeline.job")

# A rank that hangs after its work is ended, or the job would reach its time limit unrequeued.
_SECONDS_TO_EXIT = 60


def main() -> int:
    arguments, launch = _parse(), LaunchFolder(Path.cwd().parent)
    task = current_task()
    _export_rank_variables()
    rank, host = int(os.environ["RANK"]), socket.gethostname()
    launch.ending_file(task, rank).unlink(missing_ok=True)  # From before a requeue.
    with launch.rank_log(task, rank).open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    limit_thread_spinning()
    log_to_console()
    os.environ[PROGRESS_VARIABLE] = str(launch.progress_file(task))
    log.info(
        f"Rank {rank} of {os.environ['WORLD_SIZE']} on {host}: "
        f"local rank {os.environ['LOCAL_RANK']}, "
        f"CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES', 'unset')}, "
        f"code in {Path(__file__).parents[1]}."
    )

    def end(outcome: Outcome, cause: str, status: int) -> int:
        ending = Ending(
            outcome=outcome,
            cause=cause,
            rank=rank,
            host=host,
            time=time.time(),
            attempt=current_attempt(),
        )
        ending.write(launch.ending_file(task, rank))
        signal.alarm(_SECONDS_TO_EXIT)
        return status

    try:
        _work(arguments, launch, task)
    except Stopped as stop:
        print(stop)
        # If another rank exited with 75, srun would end rank 0 before it had closed its files.
        return end("stopped", str(stop), 0 if rank else stop.exit_status)
    except (PipelineError, OSError) as error:
        print(f"Error: {error}")
        outcome: Outcome = "lost contact" if isinstance(error, LostContact) else "failed"
        return end(outcome, str(error), getattr(error, "exit_status", 1))
    except Exception as error:
        traceback.print_exc()
        cause = traceback.format_exception_only(error)[0].splitlines()[0]
        return end("failed", cause, 1)
    return end("done", "", 0)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", required=True)
    parser.add_argument("--shards", type=int)
    parser.add_argument("--expect-gpu", action="store_true")
    parser.add_argument("--copy", type=Path)
    parser.add_argument("--copy-to")
    parser.add_argument("--copy-name")
    parser.add_argument("kind")
    parser.add_argument("words", nargs=argparse.REMAINDER)
    return parser.parse_args()


def _export_rank_variables() -> None:
    """Set the variables that describe this rank, as torchrun has already done in a local job."""
    if LOCAL_TASK_VARIABLE in os.environ:
        return
    from submitit.helpers import TorchDistributedEnvironment

    # Port 0 is any free port. submitit would derive one from the job's id, and it may be taken.
    os.environ.setdefault("MASTER_PORT", "0")
    # By default submitit hides all GPUs but one. Each rank takes its own by LOCAL_RANK instead.
    TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)


def _work(arguments: argparse.Namespace, launch: LaunchFolder, task: str) -> None:
    import_from_copies(Path.cwd() / USER_FOLDER)
    with suppress(OSError):  # A compute node may not have it, and our own paths are absolute.
        os.chdir(arguments.directory)
    if arguments.kind == "report":
        _report(*arguments.words)
        return
    from launchers.rendezvous import all_ranks_ready
    from pipeline.runtime.devices import choose_device

    choose_device(require_gpu=arguments.expect_gpu)  # Before the copy, which can take long.
    if arguments.copy:
        copy = copy_to_node(arguments.copy, arguments.copy_to, arguments.copy_name)
        os.environ["NCAT_DATA_COPY"] = str(copy)
    with all_ranks_ready(launch.port_file(task, current_attempt())):
        if arguments.kind == "check":
            from launchers.check import check_cluster

            check_cluster(Path(*arguments.words))
        else:
            index = task.partition("_")[2]
            shard = [f"--shard={index}/{arguments.shards}"] if arguments.shards else []
            _pipeline(arguments.kind, *arguments.words, *shard)


def _report(out: str, *evaluations: str) -> None:
    """Report on the evaluations that are complete, and then fail if any is not."""
    whole, faults = [], []
    for evaluation in evaluations:
        try:
            _pipeline("aggregate", evaluation)
            whole.append(evaluation)
        except PipelineError as error:
            faults.append(str(error))
    if whole:
        _pipeline("report", *whole, f"--out={out}")
    if faults:
        raise PipelineError(" ".join(faults))


def _pipeline(*words: str) -> None:
    app(list(words), standalone_mode=False)


if __name__ == "__main__":
    sys.exit(main())
