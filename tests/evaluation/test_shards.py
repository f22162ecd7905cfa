import csv
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.attacks.fast import fast_attack
from pipeline.errors import Stopped
from tests.support import contents, read_records, run, started, wait_for

RADII = {"linf": 0.05, "l2": 1.5, "l1": 25}
THREATS = [f"--threat={norm}={radius}" for norm, radius in RADII.items()]
OPTIONS = [
    "--suite=fast",
    "--images=90",
    "--chunk-size=10",
    "--curve-images=15",
    "--save-adversarials",
    *THREATS,
]


@pytest.fixture(scope="module")
def whole(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluation")
    run("evaluate", trained, *OPTIONS, "--out", out, env={"OMP_NUM_THREADS": "2"})
    return out


def columns(folder):
    with (folder / "per_image.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([int(row[name]) for row in rows]) for name in rows[0]}


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_results_are_counts_of_the_verdicts(whole):
    verdicts, found = columns(whole), results(whole)
    assert list(verdicts) == ["index", "label", "clean", "linf", "l2", "l1"]
    assert found["robust"] == {norm: verdicts[norm].mean() for norm in RADII}
    assert (
        0
        < found["union"]
        == (verdicts["linf"] & verdicts["l2"] & verdicts["l1"]).mean()
        < found["clean"]
    )
    assert found["average"] == pytest.approx(np.mean(list(found["robust"].values())))
    assert (found["images"], found["suite"], found["radii"], found["warnings"]) == (
        90,
        "fast",
        RADII,
        [],
    )
    for norm, curve in found["curve"]["accuracy"].items():
        assert curve == sorted(curve, reverse=True)
        assert curve[found["curve"]["multiples"].index(1)] == verdicts[norm][:15].mean()


def test_saved_adversarials_are_in_their_balls_and_misclassified(whole, trained, source):
    records, model = read_records(source, "test_batch"), pipeline.load_model(trained)
    for norm, order in {"linf": np.inf, "l2": 2, "l1": 1}.items():
        saved = np.load(whole / f"adversarial-{norm}.npz")
        index, images = saved["index"], saved["images"]
        assert index.tolist() == np.flatnonzero(columns(whole)[norm] == 0).tolist()
        sizes = np.linalg.norm(
            images.reshape(len(index), -1) - records[index, 1:] / 255, order, axis=1
        )
        assert sizes.max() <= RADII[norm] * 1.0001
        assert images.dtype == np.float32
        assert 0 <= images.min() <= images.max() <= 1
        assert (model(torch.tensor(images)).argmax(1).numpy() != records[index, 0]).all()


def test_two_ranks_give_the_same_verdicts_as_one_worker(whole, trained, tmp_path):
    run("evaluate", trained, *OPTIONS, "--out", tmp_path, ranks=2)
    assert (tmp_path / "per_image.csv").read_bytes() == (whole / "per_image.csv").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_three_shards_of_which_one_is_killed_give_the_same_verdicts(
    cli, whole, trained, tmp_path, number
):
    words = ("evaluate", trained, *OPTIONS, "--out", tmp_path)
    with started(*words, "--shard=1/3") as shard:
        wait_for((tmp_path / "chunks/00001.npz").exists)
        shard.send_signal(number)
        assert shard.wait(30) == {signal.SIGKILL: -9, signal.SIGTERM: 75}[number]
    kept = (tmp_path / "chunks/00001.npz").stat().st_mtime_ns
    cli(*words, "--shard=0/3")
    cli(*words, "--shard=2/3")
    assert "7. Run `evaluate` again" in cli("aggregate", tmp_path, status=2)
    assert not (tmp_path / "results.json").exists()
    cli(*words, "--shard=1/3")
    cli("aggregate", tmp_path)
    assert (tmp_path / "chunks/00001.npz").stat().st_mtime_ns == kept
    assert (tmp_path / "per_image.csv").read_bytes() == (whole / "per_image.csv").read_bytes()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--weights=raw"], "weights is"),
        (["--suite=apgd"], "suite is fast there and apgd here"),
        (["--images=80"], "images is 90 there"),
        (["--images=900"], "the test set has 200"),
        (["--threat=l1=3"], "has a radius already"),
        (["--shard=3/3"], "I from 0"),
        (["--suite=quick"], "Choose from both, standard, apgd, fast"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(cli, whole, trained, extra, message):
    before = contents(whole)
    assert message in cli("evaluate", trained, *OPTIONS, "--out", whole, *extra, status=2)
    assert contents(whole) == before


def test_a_foreign_or_damaged_chunk_is_refused(cli, whole, trained, tmp_path):
    copy = shutil.copytree(whole, tmp_path / "copy")
    cli("evaluate", trained, *OPTIONS, "--weights=raw", "--shard=0/9", "--out", tmp_path / "raw")
    shutil.copy(tmp_path / "raw/chunks/00000.npz", copy / "chunks")
    assert "comes from other weights" in cli("aggregate", copy, status=2)
    (copy / "chunks/00000.npz").write_bytes((whole / "chunks/00000.npz").read_bytes()[:999])
    assert "00000.npz is damaged" in cli("evaluate", trained, *OPTIONS, "--out", copy, status=2)


def test_every_way_of_naming_the_model_gives_the_same_verdicts(
    cli, whole, trained, source, tmp_path
):
    for name in ("model.pt2", "model.safetensors"):
        cli("export", trained, "--out", tmp_path / name)
    factory = tmp_path / "mine.py"
    factory.write_text(
        f"import pipeline\ndef build(): return pipeline.load_model({str(trained)!r}).train()"
    )
    options = [
        "--suite=fast",
        "--images=20",
        "--chunk-size=10",
        "--threat=Linf=0.05",
        f"--data={source}",
    ]
    for number, model in enumerate(
        [tmp_path / "model.pt2", tmp_path / "model.safetensors", f"--model={factory}:build"]
    ):
        cli("evaluate", model, *options, "--out", tmp_path / str(number))
        assert (
            columns(tmp_path / str(number))["linf"].tolist() == columns(whole)["linf"][:20].tolist()
        )
        assert list(results(tmp_path / str(number))["robust"]) == ["linf"]

    assert "defines no `make`" in cli("evaluate", f"--model={factory}:make", *options, status=2)
    assert "needs --out" in cli("evaluate", model, *options, status=2)


def test_deepening_attacks_only_survivors_and_keeps_the_worst_verdict(cli, trained, tmp_path):
    first, deeper = tmp_path / "first", tmp_path / "deeper"
    cli(
        "evaluate",
        trained,
        "--suite=fast",
        "--images=6",
        "--curve-images=0",
        "--threat=linf=0.06",
        "--save-adversarials",
        "--out",
        first,
    )
    cli("evaluate", "--deepen", first, "--suite=apgd", "--save-adversarials", "--out", deeper)
    survivors = columns(first)["linf"].sum()
    assert 0 < survivors < 6
    assert results(deeper)["suite"] == "fast+apgd"
    assert (columns(deeper)["linf"] <= columns(first)["linf"]).all()
    added = results(deeper)["passes"]["backward"] - results(first)["passes"]["backward"]
    assert 100 * survivors <= added <= 1010 * survivors + 500
    assert (
        len(np.load(deeper / "adversarial-linf.npz")["images"]) == 6 - columns(deeper)["linf"].sum()
    )
    assert "needs its own radii" in cli(
        "evaluate", "--deepen", first, "--threat=linf=0.1", status=2
    )


def test_resnet2b_scores_what_its_authors_and_the_library_found(cli, real_cifar, tmp_path):
    model = f"--model={Path(__file__).parents[2]}/benchmarks/resnet2b.py:build"
    words = ("evaluate", model, f"--data={real_cifar}", "--suite=fast", "--threat=linf=2/255")
    cli(*words, "--out", tmp_path / "all")
    assert results(tmp_path / "all")["clean"] == 0.6925
    assert results(tmp_path / "all")["union"] <= 0.5482
    cli(*words, "--threat=l2=0.25,l1=4", "--images=500", "--out", tmp_path / "some")
    # APGD-CE and APGD-T leave 267, 222 and 73 of these images.
    assert all(
        columns(tmp_path / "some")[norm].sum() <= most
        for norm, most in {"linf": 268, "l2": 223, "l1": 75}.items()
    )


def test_a_stop_inside_a_chunk_keeps_the_attacks_that_were_done(
    cli, trained, tmp_path, monkeypatch
):
    words = ["evaluate", trained, "--suite=fast", "--images=10", "--curve-images=5", *THREATS]
    cli(*words, "--save-adversarials", "--out", tmp_path / "whole")
    attacked = []

    def interrupted(model, images, labels, threat, *rest):
        attacked.append(threat.norm)
        if attacked == ["linf", "l2"]:
            raise Stopped("Stopped.")
        return fast_attack(model, images, labels, threat, *rest)

    monkeypatch.setattr("pipeline.attacks.fast.fast_attack", interrupted)
    monkeypatch.setattr("pipeline.evaluation.worker.SECONDS_BETWEEN_SAVES", 0)
    for status in (75, 0):
        cli(*words, "--save-adversarials", "--out", tmp_path / "parts", status=status)
    assert attacked == ["linf", "l2", "l2", "l1"]
    assert results(tmp_path / "parts") == results(tmp_path / "whole")
    assert [path.name for path in (tmp_path / "parts/chunks").glob("*.npz")] == ["00000.npz"]
