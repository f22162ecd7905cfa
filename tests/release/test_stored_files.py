"""What release 0.1.0 stored still opens whole, and what a newer release stores is refused."""

import csv
import json
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import pipeline
from pipeline.artifacts.files import Record
from pipeline.artifacts.tensors import write_tensors

needs_ffcv = pytest.mark.skipif(not find_spec("ffcv"), reason="stores are read through FFCV")
FAST = ("--suite", "fast", "--chunk-size", 18, "--curve-images", 8)


def weights(run, which):
    state = pipeline.load_model(run, weights=which).state_dict().values()
    return torch.cat([value.flatten() for value in state if value.is_floating_point()])


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def results(evaluation):
    return json.loads((evaluation / "results.json").read_text())


def verdicts(evaluation):
    with (evaluation / "per_image.csv").open() as file:
        return [{name: int(value) for name, value in row.items()} for row in csv.DictReader(file)]


def evaluation_of(release):
    [evaluation] = (release / "finished/sgd/evaluations").iterdir()
    return evaluation


def assert_same_logits(model, release, name):
    images = np.load(release / "store/test-images.npy").transpose(0, 3, 1, 2) / np.float32(255)
    logits = model(torch.from_numpy(images)).detach()
    np.testing.assert_allclose(logits, np.load(release / f"logits-{name}.npy"), atol=1e-4)


@needs_ffcv
@pytest.mark.parametrize("name", ["sgd", "muon"])
def test_a_stopped_run_resumes_to_the_releases_own_result(cli, release, name):
    run, finished = release / "stopped" / name, release / "finished" / name
    before, history = weights(run, "raw"), lines(run / "metrics.jsonl")
    cli("train", run / "config.yaml", "--data", release / "store", "--out", run)
    # Another CPU rounds differently. Losing the momentum would be a tenth of the way or more.
    way = (weights(finished, "raw") - before).norm()
    for which in ("raw", "last"):
        assert (weights(run, which) - weights(finished, which)).norm() < 0.05 * way
    found, expected = lines(run / "metrics.jsonl"), lines(finished / "metrics.jsonl")
    assert found[: len(history)] == history
    assert [line["step"] for line in found] == [line["step"] for line in expected]
    for key in expected[-2].keys() - {"images_per_second", "data_wait"}:
        assert found[-2][key] == pytest.approx(expected[-2][key], rel=0.03), key


@needs_ffcv
def test_a_finished_run_is_left_as_it_is_and_its_recipe_trains_anew(cli, release):
    run, store = release / "finished/sgd", release / "store"
    stored = {path: path.read_bytes() for path in run.glob("checkpoints/*")}
    cli("train", run / "config.yaml", "--data", store, "--out", run)
    assert {path: path.read_bytes() for path in run.glob("checkpoints/*")} == stored
    cli("train", run / "config.yaml", "--data", store, "--out", release / "new", "train.steps=4")
    assert lines(release / "new/metrics.jsonl")[-1]["step"] == 4


@needs_ffcv
def test_a_store_of_photographs_trains_and_evaluates(cli, release):
    short = ["train.steps=2", "train.batch_size=4", "model.name=wrn-10-1"]
    cli("train", "folder-ncat", "--data", release / "photographs", "--out", release / "new", *short)
    cli("evaluate", release / "new", *FAST, "--threat", "linf=0.05", "--out", release / "scores")
    assert results(release / "scores")["images"] == 4


def test_runs_and_both_exports_give_the_releases_logits(release, monkeypatch):
    monkeypatch.setenv("NCAT_FACTORY", f"{release}/net.py:build")
    for name in ("sgd", "muon", "factory"):
        assert_same_logits(pipeline.load_model(release / "finished" / name), release, name)
    assert_same_logits(pipeline.load_model(release / "export.safetensors"), release, "sgd")
    assert_same_logits(torch.export.load(release / "export.pt2").module(), release, "sgd")


@pytest.mark.parametrize("model", ["finished/sgd", "export.safetensors", "export.pt2"])
def test_stored_models_score_as_they_did_under_the_stores_own_order_of_classes(cli, release, model):
    where = ("--data", release / "store", "--out", release / "scores")
    cli("evaluate", release / model, *FAST, "--threat", "linf=0.05", *where)
    found, expected = results(release / "scores"), results(release / "evaluation")
    assert found["data"]["classes"] == sorted(map(str, range(12)))
    assert found["clean"] == expected["clean"] > 0.5
    assert found["union"] == pytest.approx(expected["union"], abs=1.5 / found["images"])


def test_evaluations_are_aggregated_and_reported_with_their_own_figures(cli, release):
    evaluation = evaluation_of(release)
    before, stored = verdicts(evaluation), results(evaluation)
    cli("aggregate", evaluation)
    assert verdicts(evaluation) == before
    cli("report", release / "finished/sgd", release / "evaluation", "--out", release / "report")
    table = (release / "report/report.md").read_text()
    for figure in (stored["clean"], stored["union"], results(release / "evaluation")["union"]):
        assert f"{100 * figure:.1f}" in table


def test_an_evaluation_is_deepened_and_keeps_its_verdicts(cli, release):
    cli("evaluate", "--deepen", release / "evaluation", "--suite", "apgd", "--out", release / "new")
    assert results(release / "new")["suite"] == "fast+apgd"
    for old, new in zip(verdicts(release / "evaluation"), verdicts(release / "new"), strict=True):
        assert new["clean"] == old["clean"] and new["linf"] <= old["linf"]


def test_an_evaluation_that_was_cut_short_is_finished_by_its_command(cli, release):
    evaluation = evaluation_of(release)
    before = verdicts(evaluation)
    for name in ("results.json", "per_image.csv", "samples.npz", "chunks/00001.npz"):
        (evaluation / name).unlink()
    cli("evaluate", release / "finished/sgd", *FAST, "--out", evaluation)
    assert verdicts(evaluation)[:18] == before[:18] and len(verdicts(evaluation)) == len(before)


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("store/manifest.json", "evaluate finished/sgd --suite fast --out new"),
        ("stopped/sgd/run.json", "train stopped/sgd/config.yaml --data store --out stopped/sgd"),
        ("evaluation/plan.json", "aggregate evaluation"),
        ("evaluation/results.json", "report evaluation --out report"),
        ("export.safetensors", "evaluate export.safetensors --data store --out new"),
        (
            "stopped/sgd/checkpoints/step-000000190.safetensors",
            "train stopped/sgd/config.yaml --data store --out stopped/sgd",
        ),
    ],
)
def test_a_file_from_a_newer_format_is_refused(cli, release, monkeypatch, file, command):
    """The newer checkpoint lies beside a whole older one, to which the run must not fall back."""
    monkeypatch.chdir(release)
    path = release / file
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    else:
        write_tensors(path, {"weight": torch.ones(1)}, Record.model_construct(format=99))
    stored = path.read_bytes()
    printed = cli(*command.split(), status=2)
    assert path.name in printed and "newer" in printed
    assert path.read_bytes() == stored
