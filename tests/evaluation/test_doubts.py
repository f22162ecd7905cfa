import json
import shutil

import pytest
import torch

import pipeline
from pipeline.artifacts.evaluations import EvaluationFolder
from pipeline.errors import Stopped
from tests.support import StopOnce, Wrapped, contents, linear_problem, train_here

OPTIONS = ["--suite=fast", "--images=40", "--threat=linf=0.05", "--curve-images=0"]


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture
def outside(trained, source, tmp_path):
    """Makes the options that name the trained model, with these changes, as an outside one."""

    def options(changes=""):
        (tmp_path / "mine.py").write_text(
            "import pipeline, torch\nfrom tests.support import Wrapped\n"
            f"def build(): return Wrapped(pipeline.load_model({str(trained)!r}), {changes})"
        )
        return [f"--model={tmp_path}/mine.py:build", f"--data={source}", *OPTIONS]

    return options


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("after=lambda y: torch.cat([y, y - 1], 1)", "has 20 outputs, but the data has 10"),
        ("after=lambda y: y.roll(1, 1)", "chance is 10.0%"),
        ("before=lambda x: x.detach().lerp(x, 0.4)", "not that of its outputs"),
    ],
)
def test_a_doubt_reaches_the_terminal_and_the_results(cli, outside, tmp_path, changes, message):
    assert message in cli("evaluate", *outside(changes), "--out", tmp_path / "e")
    assert message in " ".join(results(tmp_path / "e")["warnings"])


def test_every_warning_on_the_terminal_is_in_the_results(cli, trained, tmp_path):
    printed = cli("evaluate", trained, *OPTIONS, "--threat=l2=0.5/255", "--out", tmp_path)
    shown = [line for line in printed.splitlines() if line.startswith("Warning")]
    kept = results(tmp_path)["warnings"]
    assert any("so small" in warning for warning in kept)
    assert all(any(warning in line for warning in kept) for line in shown)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda logits: logits[:, [1, 0, 2, 3]], "may be in another order"),
        (lambda logits: logits + torch.tensor([99.0, 0, 0, 0]), "every image the same class"),
    ],
)
def test_predictions_that_betray_a_mismatch_are_a_warning(change, message):
    model, images, labels = linear_problem(4, count=100)
    with pytest.warns(UserWarning) as caught:
        pipeline.evaluate(Wrapped(model, after=change), images, labels, {"linf": 0.01}, "fast")
    assert any(message in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "edit", ["before=lambda x: x * 0.9", "before=lambda x: x.detach().lerp(x, 0.5)"]
)
def test_a_model_is_known_by_its_logits_and_gradients_and_not_by_its_text(
    cli, outside, tmp_path, edit
):
    first = tmp_path / "first"
    cli("evaluate", *outside(), "--out", first)
    cli("evaluate", *outside("\n# a comment\n"), "--out", first)
    cli("evaluate", "--deepen", first, "--suite=fast", "--seed=1", "--out", tmp_path / "deeper")
    before = contents(first)
    assert "other logits or gradients" in cli("evaluate", *outside(edit), "--out", first, status=2)
    deepen = ["--deepen", first, "--suite=apgd", "--out", tmp_path / "other"]
    assert "needs its own model" in cli("evaluate", *deepen, status=2)
    assert contents(first) == before


def test_deepening_runs_no_code_that_this_user_has_not_named(cli, outside, tmp_path, monkeypatch):
    model = outside()
    cli("evaluate", *model, "--out", tmp_path / "first")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    deepen = ["--deepen", tmp_path / "first", "--suite=fast", "--seed=1", "--out", tmp_path / "b"]
    assert f"with --model {tmp_path}/mine.py:build" in cli("evaluate", *deepen, status=2)
    cli("evaluate", *deepen, model[0])


def test_an_unfinished_run_is_marked_and_its_final_weights_get_a_folder_of_their_own(
    cli, source, tmp_path
):
    run = tmp_path / "run"
    with pytest.raises(Stopped):
        train_here(source, run, stop=StopOnce((run / "checkpoints/best.safetensors").exists))
    cli("evaluate", run, *OPTIONS)
    (early,) = map(EvaluationFolder, (run / "evaluations").iterdir())
    assert early.results().model.unfinished
    assert "unfinished: these weights are from step 8 of 16" in " ".join(early.results().warnings)
    train_here(source, run)
    cli("evaluate", run, *OPTIONS)
    found = [EvaluationFolder(path).results() for path in (run / "evaluations").iterdir()]
    (final,) = (each for each in found if not each.model.unfinished)
    assert not any("unfinished" in warning for warning in final.warnings)
    assert len(found) == len({each.model.step for each in found})


def test_a_run_is_not_scored_on_its_training_images(cli, trained, source, tmp_path):
    swapped = shutil.copytree(source, tmp_path / "swapped")
    shutil.copy(source / "data_batch_1.bin", swapped / "test_batch.bin")
    shutil.copy(source / "test_batch.bin", swapped / "data_batch_1.bin")
    words = ["evaluate", trained, *OPTIONS, "--data", swapped, "--out", tmp_path / "e"]
    assert "was trained on" in cli(*words, status=2)
    assert not (tmp_path / "e").exists()
