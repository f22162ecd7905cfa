import csv
import errno
import fcntl
import json
import os
import re
import socket
import subprocess
import time

import psutil
import pytest

from launchers.cluster import load_cluster, shipped_clusters
from launchers.staging import copy_to_node
from launchers.sweep import expand_sweep
from pipeline.artifacts.metrics import read_metrics
from pipeline.errors import InputError
from tests.support import TINY, contents, kill_tree, run, train_here, wait_for

QUICK = ["--suite=fast", "--images=20", "--chunk-size=10", *TINY]


def cluster_from(tmp_path, text):
    (tmp_path / "cluster.yaml").write_text(text)
    return load_cluster(str(tmp_path / "cluster.yaml"))


@pytest.mark.parametrize(
    ("typed", "minutes"),
    [("90", 90), ("1:30:00", 90), ("0:00:30", 1), ("2-00:00:00", 2880), ("1-12", 2160)],
)
def test_times_are_read_as_slurm_reads_them(tmp_path, typed, minutes):
    assert cluster_from(tmp_path, f"train:\n  time: {typed}\n").train.time == minutes


def test_each_stage_takes_the_defaults_but_only_training_spans_nodes(tmp_path):
    text = "defaults: {nodes: 4, gpus_per_node: 2, memory: 8 GB, environment: {A: 1}}\n"
    text += "evaluate: {environment: {B: 2}}"
    cluster = cluster_from(tmp_path, text)
    assert [stage.ranks for stage in (cluster.train, cluster.evaluate, cluster.report)] == [8, 2, 1]
    assert (cluster.evaluate.environment, cluster.report.memory) == ({"A": "1", "B": "2"}, "8G")
    assert cluster.report.gpus_per_node == 0


def test_one_stage_can_take_anothers_keys_by_a_yaml_merge(tmp_path):
    text = "train: &gpu {partition: a, time: 90}\nevaluate:\n  time: 5\n  <<: *gpu\n"
    stage = cluster_from(tmp_path, text).evaluate
    assert (stage.partition, stage.time) == ("a", 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {partiton: a}", "Did you mean train.partition"),
        ("train: {time: '1:30'}", "Write 1:30:00 or 0:1:30"),
        ("train: {memory: 64}", "such as 64G"),
        ('train: {account: "a\\ntouch x"}', "one line"),
        ("train: {environment: {A B: 1}}", "not a variable's name"),
        ("train: {sbatch: {time: 5}}", "Use `time`"),
        ("train: {memory: 1G, sbatch: {mem_per_cpu: 1G}}", "one memory request"),
        ("train: {gpus_per_node: 1, ranks_per_node: 2}", "each rank needs a GPU"),
    ],
)
def test_a_bad_cluster_file_is_named_with_the_way_out(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        cluster_from(tmp_path, text)


def test_a_sweep_is_every_combination_and_has_limits():
    runs = expand_sweep("cifar10-small", ["seed=9"], ["seed=0,1", "method.threats=[l1],[linf,l1]"])
    assert [(each.seed, len(each.method.threats)) for each in runs.values()] == [
        (0, 1),
        (0, 2),
        (1, 1),
        (1, 2),
    ]
    assert list(expand_sweep("cifar10-small", [], ["threats.linf=4/255"])) == ["threats.linf=4_255"]
    many = ",".join(map(str, range(1, 100)))
    for sweeps, message in (
        (["seed=1,01"], "twice"),
        (["seed"], "KEY=VALUE"),
        ([f"seed={many}", f"train.epochs={many}"], "limit is 256"),
    ):
        with pytest.raises(InputError, match=message):
            expand_sweep("cifar10-small", [], sweeps)


@pytest.mark.parametrize("name", shipped_clusters())
def test_a_dry_run_prints_valid_scripts_and_writes_nothing(
    launch, store, tmp_path, monkeypatch, name
):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        printed = launch(
            "submit",
            "cifar10-small",
            f"--cluster={name}",
            f"--data={store}",
            "--out",
            tmp_path / "run",
            "--dry-run",
        )
    assert printed.startswith("#!/bin/bash") and printed.count("#!/bin/bash") == 3
    assert subprocess.run(["bash", "-n"], input=printed, text=True).returncode == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("train.epoch=1", "Did you mean train.epochs"),
        ("data.train_images=5000", "has 980 images"),
        ("--data=nowhere", "There is no data"),
        ("--cluster=gpus", "Did you mean gpu"),
        ("--images=999", "the test set has 200"),
        ("--threat=l2=128", "Did you mean 128/255"),
    ],
)
def test_a_typing_error_is_found_before_anything_is_queued(launch, store, tmp_path, extra, message):
    words = (
        "submit",
        "cifar10-small",
        "--cluster=local",
        f"--data={store}",
        "--out",
        tmp_path / "run",
    )
    assert message in launch(*words, extra, status=2)
    assert not list(tmp_path.iterdir())


def test_data_is_copied_to_a_node_once(store, tmp_path, monkeypatch):
    monkeypatch.setenv("DISK", str(tmp_path))
    copy = copy_to_node(store, "$DISK/scratch", "abc")
    assert sorted(contents(copy).values()) == sorted(contents(store).values())
    written = (copy / "train.beton").stat().st_ino
    assert (copy_to_node(store, "$DISK/scratch", "abc") / "train.beton").stat().st_ino == written
    with pytest.raises(InputError, match="does not set"):
        copy_to_node(store, "$NO_SUCH_DISK", "abc")


def test_a_local_chain_is_seen_to_live_and_die_without_flock(launch, source, tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOLCK, "no locks available")

    monkeypatch.setattr(fcntl, "flock", no_flock)
    launch(
        "submit", "cifar10-small", "--cluster=local", "--data", source, "--out", tmp_path, *QUICK
    )
    state_file = tmp_path / "launch/local.json"
    runner = psutil.Process(json.loads(state_file.read_text())["pid"])
    try:
        assert re.search(r"report +3 +pending", launch("status", tmp_path))
    finally:
        runner.suspend()
        kill_tree(runner)
    runner.wait(60)
    assert "pending" not in launch("status", tmp_path)

    monkeypatch.setattr(socket, "gethostname", lambda: "another-login-node")
    assert "pending" in launch("status", tmp_path)
    os.utime(state_file, (time.time() - 600,) * 2)
    assert "pending" not in launch("status", tmp_path)


def test_a_local_sweep_is_cancelled_continued_and_reported_over_its_seeds(launch, source, tmp_path):
    words = (
        "submit",
        "cifar10-small",
        "--cluster=local",
        f"--data={source}",
        "--out",
        tmp_path,
        *QUICK,
    )
    words += ("--sweep=seed=0,1", "train.epochs=5", "data.validation_images=0")
    try:
        assert "tensorboard --logdir" in launch(*words)
        assert "still has live jobs" in launch(*words, status=2)
        wait_for(lambda: read_metrics(tmp_path / "seed=0/metrics.jsonl"))
    finally:
        launch("cancel", tmp_path)
    assert "cancelled  Stopped and saved at step" in launch("status", tmp_path, "--wait", status=1)

    launch(*words)
    launch("status", tmp_path / "seed=1", "--wait")
    assert "Resuming at step" in launch("logs", tmp_path, "--stage=train")
    assert "Choose from train" in launch("logs", tmp_path, "--stage=eval", status=2)
    clean = [
        json.loads(path.read_text())["clean"]
        for path in tmp_path.glob("seed=*/evaluations/*/results.json")
    ]
    with (tmp_path / "report/report.csv").open() as file:
        (row,) = (row for row in csv.DictReader(file) if row["table"] == "seeds")
    assert float(row["clean"]) == pytest.approx(sum(clean) / 2, abs=1e-6)
    assert float(row["clean_sd"]) == pytest.approx(abs(clean[0] - clean[1]) / 2**0.5, abs=1e-6)
    assert launch(*words).count("already done") == 5
    assert run("status", tmp_path, module="launchers").count(" done ") == 5


def test_a_finished_run_is_only_queued_again_if_it_is_extended(launch, cli, source, tmp_path):
    train_here(source, tmp_path, "data.validation_images=0")
    cli("evaluate", tmp_path, "--suite=fast", "--images=20", "--chunk-size=10")
    (evaluated,) = (tmp_path / "evaluations").iterdir()
    words = ("submit", "cifar10-small", "--cluster=local", "--data", source, "--out", tmp_path)
    words += (*QUICK, "data.validation_images=0", "--dry-run")

    extended = launch(*words, "train.extra_epochs=1")
    assert extended.count("#!/bin/bash") == 3 and f"--out={evaluated} " not in extended
    for checkpoint in tmp_path.glob("checkpoints/step-*"):
        checkpoint.unlink()
    report_alone = launch(*words)
    assert report_alone.count("#!/bin/bash") == 1 and str(evaluated) in report_alone
    assert "would overwrite its weights" in launch(*words, "train.extra_epochs=1", status=2)
