"""Queueing a chain: all of it, or none."""

import socket
from pathlib import Path

from launchers.chain import Chain
from launchers.cluster import Cluster
from launchers.ledger import LaunchFolder, Ledger
from launchers.scheduler import Setting, live_tasks, scheduler_for
from pipeline.artifacts.files import locked
from pipeline.errors import InputError


def batch_scripts(chain: Chain, cluster: Cluster) -> list[str]:
    launch = LaunchFolder.inside(chain.out)
    scheduler, setting = scheduler_for(cluster.scheduler, launch), _setting(launch, cluster)
    return [scheduler.script(stage, setting) for stage in chain.stages if not stage.finished]


def submit_chain(chain: Chain, cluster: Cluster) -> Ledger:
    launch = LaunchFolder.inside(chain.out)
    scheduler, setting = scheduler_for(cluster.scheduler, launch), _setting(launch, cluster)
    ledger = Ledger(
        scheduler=cluster.scheduler, host=socket.gethostname(), stages=list(chain.stages)
    )
    _refuse_while_alive(launch)
    if not (to_do := [stage for stage in ledger.stages if not stage.finished]):
        return ledger
    scheduler.verify(to_do, setting)
    launch.logs.mkdir(parents=True, exist_ok=True)
    with locked(launch.path):
        _refuse_while_alive(launch)  # Again: another submit may have held the lock until now.
        launch.snapshot_code(setting.code)
        chain.write_inputs()
        scheduler.submit(ledger, setting)
    return ledger


def _setting(launch: LaunchFolder, cluster: Cluster) -> Setting:
    return Setting(cluster, launch.code_folder(), Path.cwd())


def _refuse_while_alive(launch: LaunchFolder) -> None:
    if alive := live_tasks(launch):
        raise InputError(
            f"{launch.path.parent} still has live jobs ({', '.join(alive[:5])}). "
            "Wait for them, or end them with `ncat-launch cancel`."
        )
