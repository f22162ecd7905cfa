"""Queueing a chain. Either every unfinished stage is queued, or none is."""

import socket
from pathlib import Path

from launchers.chain import Chain
from launchers.cluster import Cluster
from launchers.records import LaunchFolder, Submission
from launchers.scheduler import JobContext, live_tasks, scheduler_for
from launchers.snapshot import Snapshot
from pipeline.artifacts.locks import locked
from pipeline.errors import InputError


def batch_scripts(chain: Chain, cluster: Cluster) -> list[str]:
    launch = LaunchFolder.inside(chain.out)
    scheduler = scheduler_for(cluster.scheduler, launch)
    context = JobContext(cluster, launch.path / Snapshot.take().name, Path.cwd())
    return [scheduler.script(stage, context) for stage in chain.stages if not stage.finished]


def submit_chain(chain: Chain, cluster: Cluster) -> Submission:
    launch, snapshot = LaunchFolder.inside(chain.out), Snapshot.take()
    scheduler = scheduler_for(cluster.scheduler, launch)
    context = JobContext(cluster, launch.path / snapshot.name, Path.cwd())
    submission = Submission(
        scheduler=cluster.scheduler, host=socket.gethostname(), stages=list(chain.stages)
    )
    _refuse_while_alive(launch)
    if not (to_do := [stage for stage in submission.stages if not stage.finished]):
        return submission
    scheduler.verify(to_do, context)
    launch.logs.mkdir(parents=True, exist_ok=True)
    with locked(launch.path):
        _refuse_while_alive(
            launch
        )  # Check again, as another submit may have held the lock until now.
        snapshot.write(context.code)
        chain.write_inputs()
        scheduler.submit(submission, context)
    return submission


def _refuse_while_alive(launch: LaunchFolder) -> None:
    if alive := live_tasks(launch):
        raise InputError(
            f"{launch.path.parent} still has live jobs ({', '.join(alive[:5])}). "
            "Wait for them, or end them with `ncat-launch cancel`."
        )
