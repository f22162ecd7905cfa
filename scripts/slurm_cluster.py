"""A real SLURM cluster on this machine, for tests and for trying the launcher.

    sudo .venv/bin/python scripts/slurm_cluster.py FOLDER

It needs root and Debian's slurmctld, slurmd, slurm-client and munge. It has its own folder, key and
ports, listens on loopback only, and leaves any other SLURM on the machine alone.
"""

import argparse
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "mount")

CONFIGURATION = """\
ClusterName=ncat
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthType=auth/munge
# A requeued job waits for its old credential to expire, by default two minutes.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
# Nodes may claim more CPUs and memory than there are.
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2
EnforcePartLimits=ALL
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
GresTypes=gpu
# submitit derives the ranks' port from the job id.
FirstJobId={first_job}
NodeName=DEFAULT CPUs=16 RealMemory=64000 Gres=gpu:fake:2
{nodes}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def unavailable() -> str | None:
    """Why no cluster can start here, if so."""
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"SLURM is not installed: there is no {missing[0]}"
    return "starting SLURM needs root" if os.geteuid() else None


class LocalSlurm:
    """Nodes `node0`, `node1`, ..., each with 16 CPUs and two GPUs that are only declared."""

    def __init__(self, folder: Path, nodes: int = 3) -> None:
        self.folder, self.nodes = folder.resolve(), [f"node{number}" for number in range(nodes)]
        self.environment = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        self._configure()
        folder = self.folder
        with ExitStack() as undo:
            undo.callback(self._stop)
            munge_files = {
                "socket": "socket",
                "key-file": "key",
                "pid-file": "pid",
                "seed-file": "seed",
            }
            options = [f"--{option}={folder}/munge.{end}" for option, end in munge_files.items()]
            self._start("munged", "munged", "--foreground", "--force", *options)
            self._wait(lambda: (folder / "munge.socket").exists())
            self._start_as(socket.gethostname(), "slurmctld", "slurmctld", "-D", "-c")
            for node in self.nodes:
                self.start_node(node)
            self._wait(
                lambda: (
                    self.ask("sinfo", "-h", "-p", "main", "-t", "idle", "-o", "%D")
                    == str(len(self.nodes))
                )
            )
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.cancel_all()
        finally:
            self._stop()

    def ask(self, *command: str) -> str:
        environment = os.environ | self.environment
        return subprocess.run(
            command, env=environment, capture_output=True, text=True
        ).stdout.strip()

    def cancel_all(self) -> None:
        if jobs := self.ask("squeue", "-h", "-o", "%F").split():
            self.ask("scancel", *jobs)
        self._wait(lambda: not self.ask("squeue", "-h"), seconds=90)

    def start_node(self, node: str) -> None:
        self._start_as(node, node, "slurmd", "-D", "-N", node)

    def _configure(self) -> None:
        folder = self.folder
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise SystemExit(f"{folder} is not empty. Name a new folder.")
        for name in ("state", *(f"spool/{node}" for node in self.nodes)):
            (folder / name).mkdir(parents=True)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        with ExitStack() as held:
            listeners = [
                held.enter_context(socket.create_server(("127.0.0.1", 0)))
                for _ in range(len(self.nodes) + 1)
            ]
            port, *node_ports = (listener.getsockname()[1] for listener in listeners)
        nodes = "\n".join(
            f"NodeName={node} NodeAddr=127.0.0.1 Port={node_port}"
            for node, node_port in zip(self.nodes, node_ports, strict=True)
        )
        host, first_job = socket.gethostname().partition(".")[0], random.randrange(1000, 1_000_000)
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(
                host=host, port=port, folder=folder, first_job=first_job, nodes=nodes
            )
        )
        for number in range(2):
            (folder / f"gpu{number}").symlink_to("/dev/null")
        (folder / "gres.conf").write_text(f"Name=gpu Type=fake File={folder}/gpu[0-1]\n")
        (folder / "hosts").write_text(
            f"127.0.0.1 localhost {socket.gethostname()} {host} {' '.join(self.nodes)}\n"
        )

    def _start_as(self, host: str, name: str, *command: str) -> None:
        """With its own host name, and an /etc/hosts in which every node is this machine."""
        script = 'hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"'
        self._start(
            name,
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-c",
            script,
            "sh",
            host,
            str(self.folder / "hosts"),
            *command,
        )

    def _start(self, name: str, *command: str) -> None:
        with (self.folder / f"{name}.out").open("ab") as log:
            self.daemons[name] = subprocess.Popen(
                command,
                env=os.environ | self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _wait(self, condition: Callable[[], bool], seconds: float = 30) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"SLURM did not get ready. Its logs are in {self.folder}.")
            time.sleep(0.2)

    def _stop(self) -> None:
        for daemon in reversed(self.daemons.values()):
            daemon.terminate()
            with suppress(subprocess.TimeoutExpired):
                daemon.wait(10)
            daemon.kill()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="a new folder for the cluster's own files")
    parser.add_argument("--nodes", type=int, default=3)
    arguments = parser.parse_args()
    if reason := unavailable():
        parser.error(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalSlurm(arguments.folder, arguments.nodes) as cluster:
        print("The cluster is up until Ctrl-C. In another terminal:")
        print(f"  export SLURM_CONF={cluster.environment['SLURM_CONF']}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
