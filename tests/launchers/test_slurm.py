"""On real slurmctld and slurmd.

To catch a short run in its middle, a test freezes its ranks with SIGSTOP and thaws them afterwards.
"""

import json
import random
import re
import shlex
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import yaml

from launchers.records import LaunchFolder
from launchers.status import tail
from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.locks import locked
from pipeline.artifacts.metrics import read_metrics
from tests.support import TINY, run, wait_for

pytestmark = pytest.mark.slurm

RECIPE = ["cifar10-small", *TINY, "train.epochs=8", "train.validate_every=8"]
EVALUATION = ["--suite=fast", "--images=30", "--chunk-size=10", "--threat=linf=0.05"]
AWKWARD = "a b'c\"d $(touch pwned) `touch pwned` 50%j%t%A:x"


@pytest.fixture(scope="module")
def reference(source, tmp_path_factory):
    """The same recipe under torchrun."""
    out = tmp_path_factory.mktemp("reference")
    run("train", *RECIPE, f"--data={source}", f"--out={out}", ranks=2)
    run("evaluate", out, *EVALUATION)
    return out


def cluster_file(**settings):
    Path("cluster.yaml").write_text(yaml.safe_dump({"shards": 2} | settings))
    return "--cluster=cluster.yaml"


def submit_words(data, out, *, nodes=2, **settings):
    return (
        "submit",
        *RECIPE,
        *EVALUATION,
        f"--data={data}",
        f"--out={out}",
        f"--nodes={nodes}",
        cluster_file(**settings),
    )


def job_of(out, name="train"):
    return next(
        stage.job for stage in LaunchFolder.inside(out).submission().stages if stage.name == name
    )


def ranks_of(slurm, job):
    """The job's processes, known by the environment that this cluster gave them."""
    ranks, ours = {}, slurm.environment | {"SLURM_JOB_ID": job}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                process.cmdline()[2:4] == ["-m", "launchers.job"]
                and ours.items() <= process.environ().items()
            ):
                ranks[process.environ()["SLURM_PROCID"]] = process
    return ranks["0"], ranks["1"]


def freeze_in_mid_run(slurm, out):
    """Once the present attempt has logged a step of its own. Returns its ranks."""
    job = job_of(out)
    log = LaunchFolder.inside(out).rank_log(job, 0)
    wait_for(lambda: re.search(r"^Step .* left.*\n\Z", tail(log), re.MULTILINE))
    ranks = ranks_of(slurm, job)
    for rank in ranks:
        rank.suspend()
    assert not any(line["step"] == 64 for line in read_metrics(out / "metrics.jsonl"))
    return ranks


def wait_for_requeue(slurm, out, ranks):
    wait_for(lambda: not any(rank.is_running() for rank in ranks))
    wait_for(
        lambda: slurm.ask("squeue", "-h", "-j", job_of(out), "-o", "%T") in ("PENDING", "RUNNING")
    )


def assert_same_weights(out, reference):
    for name in ("best.safetensors", "last.safetensors"):
        assert (out / "checkpoints" / name).read_bytes() == (
            reference / "checkpoints" / name
        ).read_bytes()


def verdicts(run_folder):
    (path,) = run_folder.glob("evaluations/*/per_image.csv")
    return path.read_bytes()


def test_one_submit_trains_on_two_nodes_evaluates_and_reports(
    launch, slurm, store, reference, tmp_path
):
    out, data = tmp_path / AWKWARD, tmp_path / f"data {AWKWARD}"
    data.symlink_to(store)
    defaults = {
        "sbatch": {"comment": AWKWARD},
        "environment": {"NOTE": AWKWARD},
        "setup": ["cd /", 'echo "$0" >/dev/null'],
    }
    words = submit_words(
        data,
        out,
        defaults=defaults,
        stage_data_to=str(tmp_path / "disk-$SLURMD_NODENAME"),
        array_throttle=2,
    )
    scripts = launch(*words, "--dry-run")
    assert "Curves:  tensorboard" in launch(*words)
    assert "still has live jobs" in launch(*words, status=2)
    assert slurm.ask("squeue", "-h", "-j", job_of(out), "-o", "%k") == AWKWARD
    for name in ("train", "evaluate", "report"):
        assert slurm.ask("scontrol", "write", "batch_script", job_of(out, name), "-") in scripts
    launch("status", out, "--wait")

    assert_same_weights(out, reference)
    assert verdicts(out) == verdicts(reference)
    assert (out / "report/report.html").exists()
    assert "Rank 1 of 2 on node1" in launch("logs", out, "--stage=train", "--rank=1")
    assert len(list(tmp_path.glob("disk-node[01]/*/*/data/*/train.beton"))) == 2
    assert json.loads((out / "run.json").read_text())["data_path"] == str(store)
    assert not list(tmp_path.rglob("pwned")) and not Path("/pwned").exists()
    assert launch(*words).count("already done") == 3


def test_a_time_limit_preemption_a_requeue_and_a_lost_node_change_nothing(
    launch, slurm, source, reference, tmp_path
):
    out = tmp_path / "run"
    launch(*submit_words(source, out, train={"time": 1}))
    job = job_of(out)
    slurm.ask("scancel", job_of(out, "report"), job_of(out, "evaluate"))

    ranks = freeze_in_mid_run(slurm, out)
    assert re.search(r"running +step \d+ of 64, .* left", launch("status", out))
    wait_for_requeue(slurm, out, ranks)  # SLURM thaws a job that it signals.
    slurm.ask("scontrol", "update", f"job={job}", "TimeLimit=30")

    ranks = freeze_in_mid_run(slurm, out)
    slurm.ask("sbatch", "-p", "urgent", "-N3", "--exclusive", "-o", "/dev/null", "--wrap", "true")
    wait_for_requeue(slurm, out, ranks)

    ranks = freeze_in_mid_run(slurm, out)
    slurm.ask("scontrol", "requeue", job)
    wait_for_requeue(slurm, out, ranks)

    ranks = freeze_in_mid_run(slurm, out)
    node = ranks[1].environ()["SLURMD_NODENAME"]
    for process in (psutil.Process(slurm.daemons[node].pid), ranks[1].parent(), ranks[1]):
        process.kill()
    ranks[0].resume()
    log = LaunchFolder.inside(out).job_log(job)
    try:
        wait_for(lambda: not ranks[0].is_running())
        # As slurmctld would, after SlurmdTimeout.
        slurm.ask("scontrol", "update", f"node={node}", "state=down", "reason=lost")
        assert re.search(r"train +\d+ +done", launch("status", out, "--wait", status=1))
    finally:
        slurm.start_node(node)
    assert_same_weights(out, reference)
    assert "DUE TO PREEMPTION" in log.read_text()
    assert (
        LaunchFolder.inside(out).rank_log(job, 0).read_text().count("Stopped and saved at step")
        == 3
    )


SLOW_TO_EXIT = """
import atexit, os, signal, time
from torch import nn

def linger():
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    {lingering}

def build(classes):
    if "SLURM_PROCID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
        os.kill(os.getpid(), signal.SIGUSR2)
    if os.environ.get("SLURM_PROCID") == "1" and {when}:
        atexit.register(linger)
    return nn.Sequential(nn.Flatten(), nn.Linear(3072, classes))
"""


@pytest.mark.parametrize(
    ("lingering", "when"),
    [
        ("time.sleep(600)", "'SLURM_RESTART_COUNT' not in os.environ"),
        ("time.sleep(5); os._exit(134)", "True"),
    ],
    ids=["slow", "crashing"],
)
def test_a_rank_that_exits_badly_after_the_save_does_not_prevent_the_requeue(
    launch, slurm, source, tmp_path, lingering, when
):
    Path("net.py").write_text(SLOW_TO_EXIT.format(lingering=lingering, when=when))
    out = tmp_path / "run"
    launch(*submit_words(source, out), "model.name=net.py:build", "train.epochs=1")
    slurm.ask("scancel", job_of(out, "report"), job_of(out, "evaluate"))
    launch("status", out, "--wait", status=1)
    shown = slurm.ask("scontrol", "show", "job", job_of(out))
    assert "JobState=COMPLETED" in shown and "Restarts=1" in shown, launch("logs", out)


def test_a_dead_rank_and_a_cancel_end_the_chain_and_one_node_finishes_it(
    launch, slurm, source, reference, tmp_path
):
    out = tmp_path / "run"
    launch(*submit_words(source, out))
    ranks = freeze_in_mid_run(slurm, out)
    ranks[1].kill()
    ranks[0].resume()
    wait_for(lambda: not slurm.ask("squeue", "-h"), seconds=60)
    printed = launch("status", out)
    assert re.search(r"train +\d+ +failed +rank 1 on node\d: Killed", printed)
    assert printed.count("It never started") == 2

    launch(*submit_words(source, out))
    freeze_in_mid_run(slurm, out)
    launch("cancel", out)
    printed = launch("status", out, "--wait", status=1)
    step = load_checkpoint(out / "checkpoints")[1].step
    assert f"cancelled  Stopped and saved at step {step}." in printed

    launch(*submit_words(source, out, nodes=1))
    slurm.ask("scancel", job_of(out, "report"), job_of(out, "evaluate"))
    launch("status", out, "--wait", status=1)
    assert_same_weights(out, reference)


def test_a_failed_shard_is_redone_alone_and_a_stopped_one_requeues(
    launch, slurm, source, reference, tmp_path
):
    Path("mine.py").write_text(
        "import os, pathlib, signal, pipeline\n"
        "def build():\n"
        "    shard = os.environ.get('SLURM_ARRAY_TASK_ID')\n"
        "    assert not (shard == '0' and pathlib.Path('fault').exists()), 'a bad node'\n"
        "    if shard == '1' and 'SLURM_RESTART_COUNT' not in os.environ:\n"
        "        os.kill(os.getpid(), signal.SIGUSR2)\n"
        f"    return pipeline.load_model({str(reference)!r})\n"
    )
    Path("fault").touch()
    out = tmp_path / "evaluations/mine"
    words = (
        "evaluate",
        "--model=mine.py:build",
        f"--data={source}",
        f"--out={out}",
        *EVALUATION,
        cluster_file(),
    )
    launch(*words)
    printed = launch("status", out, "--wait", status=1)
    assert re.search(r"1 failed, 1 done\. Shard 0: .*a bad node", printed)
    assert "lacks 2 of its 3 chunks: 0, 2" in printed
    assert "Requeueing" in launch("logs", out, "--stage=evaluate", "--shard=1")

    kept = (out / "chunks/00001.npz").stat().st_mtime_ns
    Path("fault").unlink()
    assert "(1 of 2 shards)" in launch(*words)
    launch("status", out, "--wait")
    assert (out / "chunks/00001.npz").stat().st_mtime_ns == kept
    assert verdicts(tmp_path) == verdicts(reference)


def test_a_job_that_keeps_stopping_is_not_requeued_for_ever(launch, slurm, source, tmp_path):
    Path("mine.py").write_text(
        "import os, signal\nfrom torch import nn\n"
        "def build():\n"
        "    if 'SLURM_JOB_ID' in os.environ: os.kill(os.getpid(), signal.SIGUSR2)\n"
        "    return nn.Sequential(nn.AvgPool2d(16), nn.Flatten())\n"
    )
    words = ("evaluate", "--model=mine.py:build", f"--data={source}", "--out=out", *EVALUATION)
    launch(*words, cluster_file(max_requeues=0, shards=1))
    assert "max_requeues=0 is used up" in launch("status", "out", "--wait", status=1)


@pytest.mark.parametrize("style", ["gres", "gpus-per-node"])
def test_each_rank_is_granted_the_gpus_and_a_job_that_cannot_use_them_stops_at_once(
    launch, slurm, source, tmp_path, style
):
    train = {"gpus_per_node": 2, "gpu_type": "fake", "gpu_request": style}
    out = tmp_path / "run"
    if style == "gres":
        launch(*submit_words(source, out, nodes=1, train=train, stage_data_to=str(out / "disk")))
        printed, stage = launch("status", out, "--wait", status=1), "train"
    else:
        printed, stage = launch("check", cluster_file(train=train), "--out", out, status=1), "check"
    assert re.search(rf"{stage} +\d+ +failed +rank \d on node\d: .*PyTorch sees none", printed)
    assert [path.name for path in out.iterdir() if path.is_dir()] == ["launch"]
    for rank in range(2):
        log = LaunchFolder.inside(out).rank_log(job_of(out, stage), rank)
        assert f"local rank {rank}, CUDA_VISIBLE_DEVICES=0,1" in log.read_text()


def test_a_node_that_is_slow_to_copy_the_data_and_a_taken_port_do_not_fail_the_job(
    launch, slurm, source, tmp_path
):
    out, disks = tmp_path / "run", str(tmp_path / "disk-$SLURMD_NODENAME")
    train = {
        "environment": {"NCAT_RANK_TIMEOUT": 20},
        "sbatch": {"nodelist": "node[0-1]", "begin": "now+3600"},
    }
    launch(*submit_words(source, out, train=train, stage_data_to=disks), "train.epochs=1")
    job, submission = job_of(out), LaunchFolder.inside(out).submission()
    slurm.ask("scancel", job_of(out, "report"), job_of(out, "evaluate"))
    slow_disk = tmp_path / f"disk-node1/ncat-data-0/{submission.stages[0].data_fingerprint[:16]}"
    slow_disk.mkdir(parents=True)
    submitits_port = random.Random(job).randint(20000, 60000)
    with ExitStack() as held:
        with suppress(OSError):  # Something else may have taken it already.
            held.enter_context(socket.create_server(("127.0.0.1", submitits_port)))
        with locked(slow_disk):
            slurm.ask("scontrol", "update", f"job={job}", "StartTime=now")
            wait_for(lambda: list(tmp_path.glob("disk-node0/*/*/data/*")))
            time.sleep(25)
        assert re.search(r"train +\d+ +done", launch("status", out, "--wait", status=1))


def test_the_check_passes_on_two_nodes_with_the_code_as_it_was_at_submit(launch, slurm, tmp_path):
    printed = launch("check", cluster_file(), "--nodes=2", "--out=check")
    assert re.findall(r"^ok +([^:]+):", printed, re.M) == [
        "Network",
        "All-reduce",
        "Devices",
        "Shared folder",
        "Locks",
        "FFCV",
        "Training",
    ]
    assert "rank 1: node1" in printed and "GB/s" in printed
    (snapshot,) = (tmp_path / "check/launch").glob("code-*")
    assert f"code in {snapshot}." in launch("logs", "check")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"evaluate": {"partition": "nowhere"}}, "evaluate job: invalid partition"),
        ({"report": {"cpus_per_rank": 500}}, "report job: "),
        ({"train": {"gpus_per_node": 8}}, "train job: .*not available"),
    ],
)
def test_an_impossible_request_gives_slurms_reason_and_queues_nothing(
    launch, slurm, source, tmp_path, settings, reason
):
    printed = launch(*submit_words(source, tmp_path / "run", **settings), status=2)
    assert re.match(f"Error: SLURM refused the {reason}", printed.splitlines()[-1])
    assert not slurm.ask("squeue", "-h")
    assert not (tmp_path / "run").exists()


def test_the_documented_sbatch_script_with_torchrun_works(slurm, source, reference, tmp_path):
    page = (Path(__file__).parents[2] / "docs/slurm.md").read_text()
    (script,) = re.findall(r"```bash\n(#!/bin/bash.*?)```", page, re.S)
    train = shlex.join(["train", *RECIPE, f"--data={source}", f"--out={tmp_path / 'run'}"])
    script = re.sub(r"train cifar10-ncat.*", train, script).replace(
        ".venv/bin", str(Path(sys.executable).parent)
    )
    script = script.replace("    /", "    env CUDA_VISIBLE_DEVICES= /")  # The GPUs are not real.
    Path("own.sh").write_text(script.replace("--nproc-per-node=gpu", "--nproc-per-node=1"))
    slurm.ask("sbatch", "--wait", "--gres=gpu:1", "--cpus-per-task=1", "-o", "own.log", "own.sh")
    assert "on 2 cpu rank(s)" in Path("own.log").read_text()
    assert_same_weights(tmp_path / "run", reference)
