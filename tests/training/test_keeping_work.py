"""A run never overwrites finished work, and risks little of it."""

import os
import shutil

import pytest
import torch

from pipeline import load_model
from pipeline.artifacts.metrics import read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.errors import Stopped
from pipeline.training.step import TrainingStep
from tests.support import StopAfter, contents, same_files, train_here, words

QUICK = ["data.validation_images=8", "data.train_images=128", "train.checkpoint_every=3"]


@pytest.fixture(scope="module")
def finished(source, tmp_path_factory):
    return train_here(source, tmp_path_factory.mktemp("finished"), *QUICK)


def checkpoints(run):
    return sorted((run / "checkpoints").glob("step-*"))


@pytest.mark.parametrize(
    "lose",
    [
        lambda run: [path.unlink() for path in checkpoints(run)],
        lambda run: checkpoints(run)[-1].unlink(),
        lambda run: os.truncate(checkpoints(run)[-1], 100),
        lambda run: [path.unlink() for path in (run / "checkpoints").glob("[sl]*")],
    ],
    ids=["every step", "the newest", "damaged", "all but the best"],
)
def test_a_finished_run_that_lost_its_checkpoints_is_not_trained_again(
    cli, finished, source, tmp_path, lose
):
    run = shutil.copytree(finished, tmp_path / "run")
    lose(run)
    before = contents(run)
    assert "would overwrite its weights" in cli(*words(source, run, *QUICK), status=2)
    assert contents(run) | {run / "train.log": b""} == before | {run / "train.log": b""}
    assert RunFolder(run).is_finished()


def test_a_stopped_run_that_lost_every_checkpoint_does_not_start_again(cli, source, tmp_path):
    with pytest.raises(Stopped):
        train_here(source, tmp_path, *QUICK, stop=StopAfter(2))
    for path in checkpoints(tmp_path):
        path.unlink()
    assert "would overwrite its weights" in cli(*words(source, tmp_path, *QUICK), status=2)


def test_slow_steps_are_saved_by_the_clock_under_default_settings(source, tmp_path, monkeypatch):
    """Each step is made to take two minutes, and the eighth is killed."""
    now, real = [0.0], TrainingStep.__call__

    def slow(self, step, batch):
        if step == 7:
            raise KeyboardInterrupt
        now[0] += 120
        real(self, step, batch)

    monkeypatch.setattr(TrainingStep, "__call__", slow)
    monkeypatch.setattr("pipeline.training.checkpointer.monotonic", lambda: now[0])
    with pytest.raises(KeyboardInterrupt):
        train_here(source, tmp_path, "train.checkpoint_every=5000")
    assert now[0] - 120 * RunFolder(tmp_path).record().saved_step <= 600


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: [lines[0], b"\0" * 300 + lines[1], *lines[2:]],
        lambda lines: [*lines, b'{"step": 5, "lo\xff' + b"\0" * 4096],
        lambda lines: [*lines, b"17\n", b'{"step": 5, "lo\n'],
    ],
)
def test_what_a_crash_leaves_in_the_metrics_loses_no_line(finished, source, tmp_path, damage):
    with pytest.raises(Stopped):
        train_here(source, tmp_path, *QUICK, stop=StopAfter(3))
    metrics = tmp_path / "metrics.jsonl"
    with pytest.raises(Stopped):
        train_here(source, tmp_path, *QUICK, stop=StopAfter(0))
    metrics.write_bytes(b"".join(damage(metrics.read_bytes().splitlines(keepends=True))))
    same_files(finished, train_here(source, tmp_path, *QUICK))


def test_a_finished_run_goes_on_for_extra_epochs_at_the_full_radius(
    cli, finished, source, tmp_path
):
    run = shutil.copytree(finished, tmp_path / "run")
    assert "train.extra_epochs=N" in cli(*words(source, run, *QUICK, "train.epochs=3"), status=2)
    cli(*words(source, run, *QUICK, "train.extra_epochs=1"))
    assert "extra_epochs=1,N" in cli(*words(source, run, *QUICK, "train.extra_epochs=2"), status=2)
    cli(*words(source, run, *QUICK, "train.extra_epochs=1,1"))

    added = [
        line for line in read_metrics(run / "metrics.jsonl") if line["step"] > 8 and "loss" in line
    ]
    assert [(line["radius_l1"], line["lambda"]) for line in added] == 4 * [(12, 4)]
    assert added[0]["learning_rate"] == added[2]["learning_rate"] > added[1]["learning_rate"]
    kept = run / "checkpoints/best-until-step-8.safetensors"
    assert kept.read_bytes() == (finished / "checkpoints/best.safetensors").read_bytes()

    cli("train", run / "config.yaml", "--data", source, "--out", tmp_path / "at-once")
    states = [load_model(each, "last").state_dict() for each in (run, tmp_path / "at-once")]
    torch.testing.assert_close(*states, rtol=0, atol=0)
