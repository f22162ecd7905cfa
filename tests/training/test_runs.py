import json
import os
import shutil
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline import load_model
from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.metrics import read_metrics
from pipeline.errors import PipelineError, Stopped
from pipeline.recipes.loading import load_recipe
from tests.support import (
    StopAfter,
    contents,
    kill_tree,
    run,
    same_files,
    started,
    train_here,
    wait_for,
    words,
)

LONGER = ["train.epochs=6", "train.validate_every=3"]


def state(folder):
    return load_checkpoint(folder / "checkpoints")[0]


@pytest.fixture(scope="module")
def unbroken(source, tmp_path_factory):
    return train_here(source, tmp_path_factory.mktemp("unbroken"), *LONGER)


def test_ffcv_and_memory_give_the_same_run(unbroken, store, tmp_path):
    same_files(unbroken, train_here(store, tmp_path, *LONGER))


def test_two_ranks_killed_in_mid_epoch_end_as_one_unbroken_rank_does(unbroken, store, tmp_path):
    with started(*words(store, tmp_path, *LONGER), ranks=2) as job:
        wait_for(lambda: len(read_metrics(tmp_path / "metrics.jsonl")) >= 5)
        kill_tree(job)
    step = load_checkpoint(tmp_path / "checkpoints")[1].step
    assert 0 < step < 48
    assert f"Resuming at step {step} of 48" in run(*words(store, tmp_path, *LONGER), ranks=2)
    # Two micro-batches are summed in the same order on one rank and on two, so they round alike.
    same_files(unbroken, tmp_path)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train/loss")] == list(range(2, 49, 2))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits_with_75(unbroken, source, tmp_path, number):
    with started(*words(source, tmp_path, *LONGER, "train.checkpoint_every=1000")) as job:
        wait_for(lambda: read_metrics(tmp_path / "metrics.jsonl"))
        job.send_signal(number)
        printed, _ = job.communicate(timeout=60)
    assert job.returncode == 75
    assert "Stopped and saved at step" in printed
    same_files(unbroken, train_here(source, tmp_path, *LONGER))


def test_a_stop_during_validation_validates_on_resuming(unbroken, source, tmp_path):
    with pytest.raises(Stopped, match="at step 24"):
        train_here(source, tmp_path, *LONGER, stop=StopAfter(34))
    assert not (tmp_path / "checkpoints/best.safetensors").exists()
    same_files(unbroken, train_here(source, tmp_path, *LONGER))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_reduced_precision_resumes_bit_for_bit(source, tmp_path, precision):
    short = [f"train.precision={precision}", "train.epochs=1", "data.validation_images=0"]
    short += ["train.batch_size=4", "train.micro_batch=4", "data.train_images=40"]
    with pytest.raises(Stopped):
        train_here(source, tmp_path / "broken", *short, stop=StopAfter(5))
    same_files(*(train_here(source, tmp_path / name, *short) for name in ("whole", "broken")))


def test_a_damaged_checkpoint_gives_way_to_the_one_before(cli, unbroken, source, tmp_path):
    with pytest.raises(Stopped):
        train_here(source, tmp_path, *LONGER, stop=StopAfter(12))
    os.truncate(max((tmp_path / "checkpoints").iterdir()), 5000)
    assert "Taking the checkpoint before it" in cli(*words(source, tmp_path, *LONGER))
    same_files(unbroken, tmp_path)


def test_ranks_that_do_not_divide_the_micro_batches_grow_the_batch_for_good(cli, source, tmp_path):
    one_micro_batch = words(source, tmp_path, "train.batch_size=16", "train.learning_rate=0.1")
    assert "The batch is 32, not 16" in run(*one_micro_batch, ranks=2)
    saved = load_recipe(tmp_path / "config.yaml").train
    assert (saved.batch_size, saved.learning_rate) == (32, pytest.approx(0.1 * 2**0.5))
    assert "Resuming at step 16 of 16" in cli(*one_micro_batch)
    cli("train", tmp_path / "config.yaml", "--data", source, "--out", tmp_path)
    assert run(*one_micro_batch, ranks=3, status=1).count("Resume it on 1 or 2 rank(s)") == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "seed is 0 there and 1 here"),
        ("threats.linf=8", "Did you mean 8/255?"),
        ("threats.l2=128", "Did you mean 128/255?"),
        ("train.epohcs=1", "Did you mean train.epochs?"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, unbroken, source, override, message):
    before = contents(unbroken)
    printed = cli(*words(source, unbroken, *LONGER, override), status=2)
    assert message in printed.splitlines()[-1]
    assert contents(unbroken) == before


def test_other_data_a_foreign_folder_and_a_second_job_are_refused(cli, unbroken, source, tmp_path):
    other = shutil.copytree(source, tmp_path / "other")
    shutil.copy(other / "data_batch_1.bin", other / "data_batch_2.bin")
    assert "trained on other data" in cli(*words(other, unbroken, *LONGER), status=2)
    assert "holds other files" in cli(*words(source, other), status=2)
    endless = words(source, tmp_path / "run", "train.epochs=1000")
    with started(*endless):
        wait_for(lambda: read_metrics(tmp_path / "run/metrics.jsonl"))
        assert "Another job is working" in cli(*endless, status=2)


def test_a_diverging_run_stops_and_saves_nothing_bad(source, tmp_path):
    with pytest.raises(PipelineError, match=r"NaN or infinite (at|by) step \d"):
        train_here(source, tmp_path, "train.learning_rate=1e18")
    saved = load_checkpoint(tmp_path / "checkpoints")
    assert saved is None or all(value.isfinite().all() for value in saved[0].values())


def test_the_best_and_last_averages_are_kept(trained):
    checks = [line for line in read_metrics(trained / "metrics.jsonl") if "validation" in line]
    assert checks[-1]["validation"]["clean"] > 0.8
    best = max(reversed(checks), key=lambda line: line["validation"]["union"])
    header = (trained / "checkpoints/best.safetensors").read_bytes()[:5000]
    assert json.dumps(f'"step":{best["step"]},')[1:-1].encode() in header
    for weights, prefix in (("last", "ema"), ("raw", "model")):
        for name, value in load_model(trained, weights).named_parameters():
            assert torch.equal(value, state(trained)[f"{prefix}/{name}"])


def test_tensorboard_has_every_panel(trained):
    tags = EventAccumulator(str(trained / "tensorboard")).Reload().Tags()
    assert set(tags["scalars"]) >= {
        *(f"train/{name}" for name in ("loss", "cross_entropy", "nuclear_norm")),
        *(f"schedule/{name}" for name in ("radius_linf", "radius_l1", "lambda", "learning_rate")),
        *(f"speed/{name}" for name in ("images_per_second", "data_wait")),
        *(f"validation/{name}" for name in ("clean", "linf", "l2", "l1", "union")),
    }
    assert sorted(tags["images"]) == [
        f"clean_attacked_difference/{norm}" for norm in ("l1", "linf")
    ]
    assert tags["tensors"] == ["recipe/text_summary"]
