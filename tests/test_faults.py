"""What goes wrong in long jobs on shared machines."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.metrics import read_metrics
from pipeline.errors import Stopped
from pipeline.training.monitor import Monitor
from tests.support import (
    ENVIRONMENT,
    StopAfter,
    kill_tree,
    run,
    same_files,
    started,
    train_here,
    wait_for,
    words,
)

LONG = ["train.epochs=8", "data.validation_images=0"]
NAN_ON_RANK_1 = """
import os, torch
from torch import nn

class Net(nn.Linear):
    calls = 0

    def forward(self, images):
        Net.calls += 1
        bad = os.environ.get("RANK") == "1" and Net.calls > 1 + 3 * 4
        return super().forward(images.flatten(1)) * (torch.nan if bad else 1)

def build(classes):
    return Net(3072, classes)
"""


@pytest.fixture(scope="module")
def unbroken(source, tmp_path_factory):
    return train_here(source, tmp_path_factory.mktemp("unbroken"), *LONG)


@contextmanager
def arranged(command, undo):
    """Skips the test where this user may not run the command."""
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"`{' '.join(map(str, command[:3]))}` is not allowed here")
    try:
        yield
    finally:
        subprocess.run(undo, check=True)


def stopped_early(source, out):
    with pytest.raises(Stopped, match="at step 2"):
        train_here(source, out, *LONG, stop=StopAfter(1))


def test_a_kill_in_each_stage_changes_nothing():
    assert run("--trials=5", module="scripts.kill_trials").count("the same files") == 5


def test_a_full_disk_gives_one_message_and_loses_nothing(cli, unbroken, source, tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=80m", "tmpfs", tmp_path]
    with arranged(mount, ["umount", "--lazy", tmp_path]):
        stopped_early(source, tmp_path / "run")
        (tmp_path / "filler").write_bytes(bytes(shutil.disk_usage(tmp_path).free - 2**20))
        printed = cli(*words(source, tmp_path / "run", *LONG), status=1)
        assert printed.endswith("No space left on device.\n")
        assert load_checkpoint(tmp_path / "run/checkpoints")[1].step == 2
        (tmp_path / "filler").unlink()
        same_files(unbroken, train_here(source, tmp_path / "run", *LONG))


def test_a_read_only_folder_gives_one_message_and_loses_nothing(cli, source, tmp_path):
    stopped_early(source, tmp_path)
    folder = tmp_path / "checkpoints"
    tool, lock, unlock = ("chattr", "+i", "-i") if os.getuid() == 0 else ("chmod", "-w", "+w")
    with arranged([tool, lock, folder], [tool, unlock, folder]):
        printed = cli(*words(source, tmp_path, *LONG), status=1)
    assert f"Cannot use {folder}/last.safetensors" in printed
    assert load_checkpoint(folder)[1].step == 2


def test_a_nan_on_one_rank_stops_all_and_replaces_no_checkpoint(source, tmp_path):
    (tmp_path / "net.py").write_text(NAN_ON_RANK_1)
    command = words(source, tmp_path / "run", *LONG, f"model.name={tmp_path}/net.py:build")
    assert "The loss became NaN or infinite at step 5" in run(*command, ranks=2, status=1)
    state, position = load_checkpoint(tmp_path / "run/checkpoints")
    assert position.step == 3
    assert all(value.isfinite().all() for value in state.values())


def test_running_out_of_memory_names_the_micro_batch(source, tmp_path):
    huge = ["model.name=wrn-10-10", "data.train_images=null"]
    huge += ["train.batch_size=960", "train.micro_batch=960"]
    with started(*words(source, tmp_path, *huge)) as job:
        wait_for((tmp_path / "train.log").exists)
        job.rlimit(resource.RLIMIT_AS, (job.memory_info().vms + 2**28,) * 2)
        printed, _ = job.communicate(timeout=120)
    assert job.returncode == 1
    assert "Out of memory" in printed and "train.micro_batch below 960" in printed
    assert "Traceback" not in printed


def test_a_hung_rank_ends_the_job_and_a_moved_run_resumes_evaluates_and_reports(
    cli, unbroken, source, tmp_path, monkeypatch
):
    monkeypatch.setenv("NCAT_RANK_TIMEOUT", "8")
    data = shutil.copytree(source, tmp_path / "data")
    with started(*words(data, tmp_path / "run", *LONG), ranks=2) as job:
        wait_for(lambda: len(read_metrics(tmp_path / "run/metrics.jsonl")) > 2)
        ranks = {child.environ()["RANK"]: child for child in job.children()}
        ranks["1"].send_signal(signal.SIGSTOP)
        assert any("Lost contact with another rank" in line for line in job.stdout)
    moved, data = (tmp_path / "run").rename(tmp_path / "moved"), data.rename(tmp_path / "other")
    same_files(unbroken, train_here(data, moved, *LONG))
    cli("evaluate", moved, "--suite=fast", "--images=4")
    copy = shutil.copytree(moved, tmp_path / "copy")
    shutil.rmtree(moved)
    assert "fast" in cli("report", copy, "--out", tmp_path / "report")


def test_an_evaluation_keeps_its_weights_while_the_run_goes_on(cli, source, tmp_path):
    stopped_early(source, tmp_path)
    options = ["--suite=fast", "--images=8", "--chunk-size=4", "--curve-images=0"]
    cli("evaluate", tmp_path, *options, "--shard=0/2")
    train_here(source, tmp_path, *LONG)
    assert "from step 2 of 64" in cli("evaluate", tmp_path, *options, "--shard=1/2")
    (folder,) = (tmp_path / "evaluations").iterdir()
    assert json.loads((folder / "results.json").read_text())["model"]["step"] == 2
    assert not (folder / "weights.safetensors").exists()
    assert "from step" not in cli("evaluate", tmp_path, *options)


def test_two_nodes_find_their_link_end_with_a_message_when_it_is_cut_and_resume(
    unbroken, source, tmp_path
):
    spaces = [f"ncat-{uuid.uuid4().hex[:8]}" for _ in range(2)]

    def ip(node, command):
        subprocess.run(["ip", "-n", spaces[node], *command.split()], check=True)

    def agents():
        for node, space in enumerate(spaces):
            # As on Debian, each node's own name is a loopback address in its /etc/hosts.
            hosts = tmp_path / f".hosts{node}"
            hosts.write_text(f"127.0.1.1 node{node}\n10.0.0.{2 - node} node{1 - node}\n")
            script = f'hostname node{node} && mount --bind "$0" /etc/hosts && exec "$@"'
            launch = ["ip", "netns", "exec", space, "unshare", "--uts", "--mount", "sh", "-c"]
            launch += [script, hosts, sys.executable, "-m", "torch.distributed.run"]
            launch += [
                "--nnodes=2",
                f"--node-rank={node}",
                "--master-addr=node0",
                "-m",
                "pipeline",
            ]
            agent = psutil.Popen(
                [*launch, *map(str, words(source, tmp_path, *LONG))],
                env=os.environ | ENVIRONMENT | {"NCAT_RANK_TIMEOUT": "10"},
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            held.callback(kill_tree, agent)
            yield agent

    with ExitStack() as held:
        for space in spaces:
            held.enter_context(
                arranged(["ip", "netns", "add", space], ["ip", "netns", "del", space])
            )
        pair = ["ip", "-n", spaces[0], "link", "add", "link0", "type", "veth", "peer", "link0"]
        held.enter_context(arranged([*pair, "netns", spaces[1]], ["true"]))
        for node in (0, 1):
            for command in (
                f"addr add 10.0.0.{node + 1}/24 dev link0",
                "link set link0 up",
                "link set lo up",
            ):
                ip(node, command)

        first = list(agents())
        wait_for(lambda: len(read_metrics(tmp_path / "metrics.jsonl")) > 2)
        ip(1, "link set link0 down")
        for agent in first:
            assert any("Lost contact with another rank" in line for line in agent.stdout)
        for agent in first:
            kill_tree(agent)
        ip(1, "link set link0 up")
        second = list(agents())
        assert "Resuming at step" in second[0].communicate(timeout=120)[0]
        assert [agent.wait(60) for agent in second] == [0, 0]
    same_files(unbroken, tmp_path)


def test_memory_threads_and_open_files_stay_flat_over_200_epochs(store, tmp_path, monkeypatch):
    process, seen, report = psutil.Process(), [], Monitor.training

    def watch(*arguments):
        report(*arguments)
        seen.append((process.memory_info().rss, process.num_threads(), process.num_fds()))

    monkeypatch.setattr(Monitor, "training", watch)
    short = ["train.epochs=200", "data.train_images=4", "train.batch_size=4", "train.log_every=10"]
    short += ["data.validation_images=2", "train.validate_every=20", "train.checkpoint_every=10"]
    train_here(store, tmp_path, *short)
    early, late = (list(map(max, zip(*part, strict=True))) for part in (seen[3:8], seen[-5:]))
    assert late[0] - early[0] < 20e6
    assert late[1] <= early[1] + 1
    # The lock's heartbeat opens a file for a moment, so the least count is the one that matters.
    assert min(each[2] for each in seen[-5:]) <= min(each[2] for each in seen[3:8])
