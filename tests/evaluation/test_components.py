import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import pipeline
from pipeline.artifacts.runs import RunFolder
from pipeline.cli.options import with_request
from pipeline.data.opening import open_dataset
from pipeline.errors import PipelineError
from pipeline.evaluation.naming import default_folder
from pipeline.evaluation.request import Request
from pipeline.threats import Threat
from pipeline.threats.linf import Linf
from tests.support import linear_problem, train_here

EXAMPLE = Path(__file__).parents[2] / "examples/own_attack.py"


def test_the_example_is_evaluated_from_a_copy_and_reported_without_it(cli, trained, tmp_path):
    mine, out = shutil.copy(EXAMPLE, tmp_path / "mine.py"), tmp_path / "e"
    words = ["evaluate", trained, "--images=20", "--curve-images=0", "--out", out]
    words += [f"--suite={mine}:Momentum", "--threat=linf=0.06", f"--threat={mine}:Frame=0.5"]
    cli(*words)
    results = json.loads((out / "results.json").read_text())
    assert results["suite"] == "mine.py:Momentum"
    assert results["union"] == results["threats"]["linf"]["accuracy"] < results["clean"]
    assert results["threats"]["frame"]["accuracy"] < results["clean"]

    mine.write_text(f"# a comment\n{EXAMPLE.read_text()}")
    cli(*words)
    mine.write_text(EXAMPLE.read_text().replace("steps: int = 20", "steps: int = 2"))
    assert "suite's code is" in cli(*words, status=2)

    mine.unlink()
    cli("aggregate", out)
    cli("report", out, "--out", tmp_path / "report")
    assert "Frame" in (tmp_path / "report/report.md").read_text()


def test_fast_stands_in_for_autoattack_on_a_users_threat_and_is_exact_on_a_linear_model():
    model, images, labels = linear_problem(2, count=30)
    result = pipeline.evaluate(
        model, images, labels, {"linf": 0.5, f"{EXAMPLE}:Frame": 0.03}, "standard"
    )
    weights = model[1].weight.detach()
    worst = (images + 0.03 * (weights[1 - labels] - weights[labels]).view_as(images).sign()).clamp(
        0, 1
    )
    worst[..., 2:-2, 2:-2] = images[..., 2:-2, 2:-2]
    assert result.per_image["frame"].tolist() == (model(worst).argmax(1) == labels).tolist()
    assert 0 < result.threats["frame"].accuracy < 1
    assert result.threats["frame"].attack == "fast"


class Box(Linf):
    """It claims to allow half of what its geometry does."""

    def size(self, perturbation):
        return 2 * super().size(perturbation)


class Union(Linf):
    pass


class Shapeless(Threat):
    def size(self, perturbation):
        return perturbation.flatten(1).sum(1)


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        (Box, "left its box ball"),
        (Union, "is taken"),
        (Shapeless, "Give the threat `project` and `steepest`"),
        (Threat, "must define `size`"),
        (Request, "not a subclass of pipeline.Threat"),
        ("l3", "unknown threat `l3`"),
    ],
)
def test_a_faulty_threat_gives_no_figure(threat, message):
    with pytest.raises(PipelineError, match=message):
        pipeline.evaluate(*linear_problem(3), {threat: 0.05})


def test_a_threat_can_be_an_entry_point(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path / "framing.py")
    (tmp_path / "framing-1.dist-info").mkdir()
    (tmp_path / "framing-1.dist-info/METADATA").write_text("Name: framing\nVersion: 1\n")
    (tmp_path / "framing-1.dist-info/entry_points.txt").write_text(
        "[ncat_pipeline.threats]\nmy-frame = framing:Frame\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    result = pipeline.evaluate(*linear_problem(3), {"linf": 0.01, "my-frame": 0.1}, "fast")
    assert result.threats["frame"].accuracy < result.union


def test_a_run_trains_against_a_users_threat_which_only_that_user_loads_unasked(
    cli, source, tmp_path, monkeypatch
):
    mine = tmp_path / "mine.py"
    mine.write_text(EXAMPLE.read_text().replace("in_union = False", "in_union = True"))
    settings = [
        f"threats={{'{mine}:Frame': 0.1, l1: null, l2: null}}",
        f"method.threats={mine}:Frame",
    ]
    run = train_here(
        source, tmp_path / "run", *settings, "train.steps=2", "data.validation_images=4"
    )
    words = ["evaluate", run, "--suite=fast", "--images=4", "--curve-images=0", "--out"]
    cli(*words, tmp_path / "a")
    assert json.loads((tmp_path / "a/results.json").read_text())["radii"]["frame"] == 0.1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    assert f"with --threat {mine}:Frame=0.1" in cli(*words, tmp_path / "b", status=2)
    cli(*words, tmp_path / "b", "--threat=linf=0.03")


def test_a_threat_outside_the_union_adds_to_the_runs_own(cli, trained, tmp_path):
    options = ["--suite=fast", "--images=4", "--curve-images=0", "--threat=l0=3"]
    cli("evaluate", trained, *options, "--out", tmp_path)
    assert (tmp_path / "per_image.csv").read_text().startswith("index,label,clean,linf,l2,l1,l0\n")


def test_a_request_survives_being_written_as_options():
    request = Request(
        model=f"{EXAMPLE}:Name",
        model_args={"widths": "[1,2]"},
        checkpoint="~/a b.pt:ema",
        normalize="0.5:0.25",
        threats={"linf": ["2/255", "8/255"], f"{EXAMPLE}:Frame": 0.1},
        suite="FAST",
        ppgd=True,
        curve_images=0,
    )
    seen, app = [], typer.Typer()
    app.command()(with_request()(lambda request: seen.append(request)))
    app(request.words(), standalone_mode=False)
    assert seen == [request]


def test_a_launcher_knows_the_folder_that_evaluate_will_choose(cli, trained, source, tmp_path):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    request = Request(suite="fast", images=3, threats={"linf": 0.05}, curve_images=0)
    cli("evaluate", run.path, *request.words())
    folder = default_folder(run, request, run.record().recipe, open_dataset(source).description)
    assert list(run.evaluations.iterdir()) == [folder]


def test_a_mistyped_option_is_refused_without_importing_torch():
    program = (
        "import sys; sys.modules['torch'] = None; from pipeline.cli import main; "
        "sys.argv[1:] = ['evaluate', 'run', '--threat=linf=8']; main()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 2
    assert "Did you mean 8/255?" in done.stderr
