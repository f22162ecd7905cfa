"""Figures that would mislead, and files that must not be replaced."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import pipeline
from tests.support import Wrapped, linear_problem, train_here

QUICK = ["--suite=fast", "--curve-images=0", "--threat=linf=1/255"]


def noise(count, peak=255):
    return np.random.default_rng(count).integers(peak + 1, size=(count, 32, 32, 3), dtype=np.uint8)


def test_the_start_of_a_test_set_that_is_sorted_by_class_is_marked(cli, trained, tmp_path):
    labels = np.arange(120) // 12
    np.savez(
        tmp_path / "d.npz",
        x_train=noise(130),
        y_train=np.arange(130) % 10,
        x_test=noise(120),
        y_test=labels,
    )
    cli(
        "evaluate",
        trained,
        "--data",
        tmp_path / "d.npz",
        "--out",
        tmp_path / "e",
        "--images=20",
        *QUICK,
    )
    warnings = json.loads((tmp_path / "e/results.json").read_text())["warnings"]
    assert any("hold only 2 of its 10 classes" in each for each in warnings)


@pytest.mark.parametrize(
    ("train", "test"), [(noise(20, 1), noise(10, 1)), (noise(20) / 255, noise(10) / 255**2)]
)
def test_arrays_that_would_be_stored_nearly_black_are_refused(cli, tmp_path, train, test):
    labels = np.arange(20) % 2
    np.savez(tmp_path / "d.npz", x_train=train, y_train=labels, x_test=test, y_test=labels[:10])
    command = "prepare", "arrays", "--source", tmp_path / "d.npz", "--out", tmp_path / "store"
    assert "--pixel-range" in cli(*command, status=2)


def test_runs_of_different_networks_under_one_name_are_not_averaged_as_seeds(cli, source, tmp_path):
    for seed, layer in enumerate(["ReLU", "Tanh"]):
        (tmp_path / "net.py").write_text(
            "from torch import nn\ndef build():\n"
            f"    return nn.Sequential(nn.Flatten(), nn.{layer}(), nn.Linear(3072, 10))\n"
        )
        settings = [f"model.name={tmp_path}/net.py:build", f"seed={seed}", "train.steps=1"]
        run = train_here(source, tmp_path / "runs" / layer, *settings, "data.validation_images=0")
        cli("evaluate", run, "--images=2", *QUICK)
    assert "2 seeds" not in cli("report", tmp_path / "runs", "--out", tmp_path / "report")


def test_an_out_that_holds_something_else_is_not_replaced(cli, trained, tmp_path):
    record, theirs = tmp_path / "run.json", tmp_path / "theirs.safetensors"
    record.write_bytes((trained / "run.json").read_bytes())
    save_file({"weight": torch.ones(2)}, theirs)
    assert "holds something else" in cli("masking", trained, "--out", record, status=2)
    assert "from elsewhere" in cli("export", trained, "--out", theirs, status=2)


def test_a_training_checkpoint_and_a_squeezed_output_are_refused_for_the_right_reason(trained):
    with pytest.raises(ValueError, match="name the run's folder"):
        pipeline.load_model(max((trained / "checkpoints").glob("step-*")))
    model, images, labels = linear_problem(10)
    with pytest.raises(ValueError, match="squeeze"):
        pipeline.evaluate(Wrapped(model, after=torch.squeeze), images, labels, {"linf": 0.01})
