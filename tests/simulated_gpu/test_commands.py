"""Every command's CUDA branch, on simulated GPUs. The same command on the CPU is the reference."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.artifacts.metrics import read_metrics
from pipeline.cli import app
from pipeline.errors import Stopped
from pipeline.runtime.logs import log_to_console
from pipeline.training import bench
from pipeline.training.trial import LEAST_STEPS
from tests.simulated_gpu import call, environment, simulated, summaries
from tests.support import StopAfter, read_records, run, train_here, words

NETWORK = f"model.name={Path(__file__).with_name('network.py')}:build"
FEW_STEPS = ["train.steps=2", "train.batch_size=8", "train.micro_batch=4"]


def run_commands(*commands):
    """Returns how many kernels each command launched."""
    from tests.simulated_gpu.kernels import free_kernels
    from tests.simulated_gpu.runtime import counting

    # A CPU would take minutes over the large product that `bench` times.
    bench.matrix_peak = free_kernels()(bench.matrix_peak)
    log_to_console()
    launches = []
    for command in commands:
        with counting() as counts:
            app([str(word) for word in command], standalone_mode=False)
        launches.append(counts.launches)
    return launches


def read(path):
    return json.loads(path.read_text())


def test_two_ranks_train_through_ffcv_evaluate_and_report_each_on_its_own_gpu(store, tmp_path):
    out, gpus = tmp_path / "run", environment(gpus=2)
    # The shortest run for which `auto` makes a trial, on a network that is quick to simulate.
    short = [f"train.steps={LEAST_STEPS}", "train.batch_size=8", "train.micro_batch=4"]
    short += ["method.weight=0.2", "train.learning_rate=0.03", "data.flip=false"]
    short += [NETWORK, "data.validation_images=2"]
    trained = run(
        "train", "cifar10-small", "--data", store, "--out", out, *short, ranks=2, env=gpus
    )
    assert "bf16 on 2 cuda rank(s)" in trained and " ms as a CUDA graph" in trained
    # No image withstands this radius, so the default suite ends with its first attack.
    few = ["--images=4", "--chunk-size=2", "--threat=linf=0.9", "--curve-images=0"]
    evaluated = run("evaluate", out, *few, ranks=2, env=gpus)
    for printed in (trained, evaluated):
        assert [each["contexts"] for each in summaries(printed)] == [[0], [1]]
    assert not summaries(run("report", out, "--out", out / "report", env=gpus))
    [results] = out.glob("evaluations/*/results.json")
    assert f"{100 * read(results)['clean']:.1f}" in (out / "report/report.md").read_text()


def test_the_other_commands_give_the_cpus_figures(cli, trained, source, tmp_path):
    records = read_records(source, "test_batch")[:20]
    np.save(tmp_path / "labels.npy", records[:, 0])
    np.save(tmp_path / "same.npy", records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))

    def commands(out):
        few, ball = ["--suite=fast", "--images=4"], "--threat=linf=0.05"
        program = [out / "model.pt2", "--data", source]
        return [
            [
                "evaluate",
                trained,
                *few,
                "--curve-images=2",
                "--save-adversarials",
                "--out",
                out / "a",
            ],
            ["masking", trained, *few, ball, "--queries=10", "--out", out / "masking.json"],
            ["shifted", trained, "--data", tmp_path, "--images=20", "--out", out / "shifted.json"],
            ["export", trained, "--out", out / "model.pt2"],
            ["evaluate", *program, *few, ball, "--curve-images=0", "--out", out / "b"],
        ]

    [launches] = call(run_commands, *commands(tmp_path / "gpu"))
    assert [count > 0 for count in launches] == [True, True, True, False, True]
    for command in commands(tmp_path / "cpu"):
        cli(*command)

    def both(name):
        return (read(tmp_path / device / name) for device in ("gpu", "cpu"))

    for found, expected in (both("a/results.json"), both("b/results.json")):
        assert found["clean"] == expected["clean"] > 0
        assert found["robust"] == pytest.approx(expected["robust"], abs=0.26)  # One image.
        assert found["warnings"] == expected["warnings"]
    found, expected = ([each["verdict"] for each in m["checks"]] for m in both("masking.json"))
    assert found == expected
    found, expected = both("shifted.json")
    assert found["accuracy"] == expected["accuracy"]


@simulated(gpus=1)
def test_autoattack_ppgd_and_the_python_interface_run_on_the_models_gpu(trained, source):
    from pyautoattack import AutoAttack

    run_in_full = AutoAttack.run_standard_evaluation

    def run_briefly(library, *args, **options):
        """A full attack would take many minutes here, and would run no other code."""
        for attack in (library.apgd, library.apgd_targeted, library.fab):
            attack.n_iter, attack.n_restarts, attack.n_target_classes = 5, 1, 1
        library.square.n_queries = 5
        return run_in_full(library, *args, **options)

    AutoAttack.run_standard_evaluation = run_briefly
    records = read_records(source, "test_batch")[:3]
    images, labels = records[:, 1:].reshape(-1, 3, 32, 32) / 255, records[:, 0].astype(int)
    model, radii = pipeline.load_model(trained).cuda(), {"linf": 1 / 255, "l2": 0.1, "l1": 1}
    result = pipeline.evaluate(model, images, labels, radii, suite="standard")
    assert result.union == result.clean > 0  # So every attack has had its turn.
    result = pipeline.evaluate(
        model, images, labels, radii, suite="fast", ppgd="self", ppgd_bound=9
    )
    assert result.ppgd.accuracy == 0

    criterion = pipeline.NCATLoss(model.train(), total_steps=4)
    with torch.autocast("cuda", torch.bfloat16):
        loss = criterion(torch.tensor(images).float().cuda(), torch.tensor(labels).cuda())
    loss.backward()
    assert all(value.grad.isfinite().all() for value in model.parameters())


def test_training_and_bench_take_fp16_on_a_gpu_without_bf16(source, tmp_path):
    settings = [*FEW_STEPS, "train.precision=auto", "data.validation_images=0", NETWORK]
    timing = ["bench", "cifar10-small", *settings, "--seconds=0", "--out", tmp_path / "bench.json"]
    call(run_commands, words(source, tmp_path / "run", *settings), timing, capability=75)
    assert "in fp16 on 1 cuda" in (tmp_path / "run/train.log").read_text()
    found = read(tmp_path / "bench.json")
    assert (found["device"], found["precision"]) == ("Simulated GPU", "fp16")


def test_a_run_from_the_cpu_resumes_on_a_gpu(source, tmp_path):
    settings = [*FEW_STEPS, "train.steps=4", "data.validation_images=0"]
    with pytest.raises(Stopped, match="at step 2"):
        train_here(source, tmp_path / "moved", *settings, stop=StopAfter(1))
    call(run_commands, words(source, tmp_path / "moved", *settings))
    train_here(source, tmp_path / "whole", *settings)
    found, expected = (
        read_metrics(tmp_path / name / "metrics.jsonl") for name in ("moved", "whole")
    )
    assert found[-1]["loss"] == pytest.approx(expected[-1]["loss"], rel=0.01)
