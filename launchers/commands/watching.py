import time
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.app import path_argument
from pipeline.errors import InputError, PipelineError

Folder = Annotated[Path, path_argument("RUN", "The folder of a run, a sweep or an evaluation.")]


def status(
    folder: Folder,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the end; exit 1 unless all is done.")
    ] = False,
) -> None:
    """Show each stage's state, its progress and time left, or why it failed."""
    from launchers.records import LaunchFolder
    from launchers.status import stage_statuses

    launches, pause = LaunchFolder.find(folder), 1.0
    while True:
        stages = [pair for launch in launches for pair in stage_statuses(launch)]
        if not (wait and any(current.alive for _, current in stages)):
            break
        time.sleep(pause)
        pause = min(30, pause * 1.05)  # The controller is shared with everyone else.
    width = max(len(stage.name) for stage, _ in stages)
    for stage, current in stages:
        job = f"{stage.name:<{width}}  {stage.job or '-':<9}"
        print(f"{job} {current.state:<10} {current.detail}".rstrip())
    if wait and any(current.state != "done" for _, current in stages):
        raise PipelineError("Not every stage is done.")


def logs(
    folder: Folder,
    stage: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as train, evaluate or report.")
    ] = None,
    shard: Annotated[
        int | None, typer.Option(min=0, metavar="I", help="Default: one that failed or runs.")
    ] = None,
    rank: Annotated[
        int | None, typer.Option(min=0, metavar="R", help="Default: the first to fail, or 0.")
    ] = None,
    lines: Annotated[int, typer.Option(min=1, metavar="N", help="From the end of each log.")] = 30,
) -> None:
    """Print the end of each stage's logs."""
    from launchers.records import LaunchFolder
    from launchers.status import stage_statuses, tail

    stages = [
        (launch, *pair) for launch in LaunchFolder.find(folder) for pair in stage_statuses(launch)
    ]
    names = list(dict.fromkeys(name for _, each, _ in stages for name in (each.kind, each.name)))
    if stage not in (None, *names):
        raise InputError(f"There is no stage `{stage}`. Choose from {', '.join(names)}.")
    for launch, each, current in stages:
        if stage in (None, each.kind, each.name) and each.job:
            task = f"{each.job}_{shard}" if each.shards and shard is not None else current.task
            own = launch.rank_log(task, current.rank if rank is None else rank)
            if not own.exists():
                print(f"== {each.name}: there is no {own.name}; that rank has not run.\n")
            for path in (own, launch.job_log(task)):
                if text := tail(path).splitlines()[-lines:]:
                    print(f"== {each.name}: {path}", *text, "", sep="\n")


def cancel(folder: Folder) -> None:
    """End the jobs. Training saves first, and submitting again continues."""
    from launchers.records import LaunchFolder
    from launchers.scheduler import live_tasks, scheduler_for

    cancelled: list[str] = []
    for launch in LaunchFolder.find(folder):
        if alive := live_tasks(launch):
            if not launch.path.is_relative_to(folder.resolve()):
                raise InputError(f"{folder} is one run of a sweep. Cancel {launch.path.parent}.")
            submission = launch.submission()
            scheduler_for(submission.scheduler, launch).cancel(submission)
            cancelled += dict.fromkeys(task.partition("_")[0] for task in alive)
    print(f"Cancelled {', '.join(cancelled)}." if cancelled else "No job is alive.")
