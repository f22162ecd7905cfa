import json
import subprocess
import sys

import pytest
import torch
from huggingface_hub import ModelCard

from pipeline import load_model
from pipeline.artifacts.evaluations import INFLATED
from pipeline.models.outside import open_model
from pipeline.recipes.loading import load_recipe
from tests.reporting.support import QUICK, edited_copy, results_in, with_a_weaker_autoattack
from tests.support import CPU, contents


def test_an_exported_program_runs_at_any_batch_size_without_this_project(cli, trained, tmp_path):
    cli("export", trained, "--out", tmp_path / "model.pt2")
    images = torch.rand(5, 3, 32, 32)
    torch.save((images, load_model(trained)(images).detach()), tmp_path / "expected.pt")
    script = (
        "import sys, torch; sys.modules['pipeline'] = None\n"
        "model = torch.export.load('model.pt2').module()\n"
        "x, logits = torch.load('expected.pt')\n"
        "for n in (1, 5): torch.testing.assert_close(model(x[:n]), logits[:n], atol=1e-4, rtol=0)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("weights", ["best", "last", "raw"])
def test_exported_weights_load_as_the_runs(cli, trained, tmp_path, weights):
    cli("export", trained, "--weights", weights, "--out", tmp_path / "model.safetensors")
    states = (load_model(tmp_path / "model.safetensors"), load_model(trained, weights))
    torch.testing.assert_close(*(model.state_dict() for model in states), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["model.pt2", "model.safetensors", "ncat-0.1"])
def test_every_export_carries_the_runs_classes_and_recipe(cli, trained, tmp_path, name):
    cli("export", trained, "--out", tmp_path / name)
    ours, theirs = (open_model(str(path), None, CPU)[1] for path in (trained, tmp_path / name))
    assert theirs.classes == ours.classes and len(ours.classes) == 10
    assert (theirs.recipe, theirs.step) == (ours.recipe, ours.step)


def test_the_hub_reads_the_card_which_has_only_these_weights_figures(
    cli, evaluated, source, tmp_path
):
    (best,) = results_in(evaluated)
    cli("evaluate", evaluated, *QUICK, "--images=7", "--weights=raw")
    cli("export", evaluated, "--out", tmp_path / "hub")
    card = ModelCard.load(tmp_path / "hub/README.md")
    figures = [
        round(100 * value, 2) for value in (best["clean"], best["union"], *best["robust"].values())
    ]
    assert [result.metric_value for result in card.data.eval_results] == figures
    assert f"{100 * best['union']:.1f}" in card.text and "radius_ramp" in card.text
    assert load_recipe(tmp_path / "hub/config.yaml") == load_recipe(evaluated / "config.yaml")

    again = tmp_path / "again"
    cli("evaluate", tmp_path / "hub", *QUICK, "--images=40", "--data", source, "--out", again)
    assert results_in(again)[0]["robust"] == best["robust"]
    torch.testing.assert_close(
        *(load_model(each).state_dict() for each in (evaluated, tmp_path / "hub"))
    )


def test_an_export_replaces_nothing_but_an_earlier_export(cli, evaluated, tmp_path):
    for _ in range(2):
        cli("export", evaluated, "--out", tmp_path / "hub")
    with (tmp_path / "hub/README.md").open("a") as card:
        card.write("Our licence.")
    before = contents(tmp_path)
    for out in ("hub", evaluated, evaluated / "checkpoints/best.safetensors", "model.onnx"):
        cli("export", evaluated, "--weights=last", "--out", tmp_path / out, status=2)
    assert contents(tmp_path) == before


def test_robustbench_gets_only_autoattack_on_the_whole_test_set(cli, evaluated, tmp_path):
    out, (results,) = tmp_path / "Ours2027.json", results_in(evaluated)

    def export(name, *options, status=0, whole=40, **changes):
        def edit(copy):
            copy.update({"suite": "standard"} | changes)
            copy["data"]["test_images"] = whole

        folder = edited_copy(evaluated, tmp_path / name, edit)
        return cli(
            "export", evaluated, "--evaluation", folder, "--out", out, *options, status=status
        )

    assert "by the fast suite" in cli("export", evaluated, "--out", out, status=2)
    assert "40 of the 200" in export("part", whole=200, status=2)
    assert INFLATED in export("masked", warnings=[INFLATED], status=2)
    assert "is of these weights" in export("raw", "--weights=raw", status=2)
    assert not out.exists()

    assert "/Linf" in export("whole")
    info = json.loads(out.read_text())
    assert (info["eps"], float(info["autoattack_acc"])) == (
        "8/255",
        pytest.approx(100 * results["robust"]["linf"]),
    )
    out.write_text(json.dumps(info | {"authors": "Us"}))
    cli("export", tmp_path / "whole", "--out", out, "--threat=L2")
    assert json.loads(out.read_text()).items() >= {"eps": "0.5", "authors": "Us"}.items()
    cli("export", tmp_path / "whole", "--out", evaluated / "run.json", status=2)


def test_robustbench_gets_autoattacks_own_figure_beside_the_lowest(cli, evaluated, tmp_path):
    (results,) = results_in(evaluated)
    cli(
        "export",
        with_a_weaker_autoattack(evaluated, tmp_path / "both"),
        "--out",
        tmp_path / "a.json",
    )
    info = json.loads((tmp_path / "a.json").read_text())
    assert info["autoattack_acc"] == info["clean_acc"] != info["reported"]
    assert float(info["reported"]) == pytest.approx(100 * results["robust"]["linf"])
