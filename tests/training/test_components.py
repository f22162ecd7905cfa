"""A user's own methods, optimisers and loggers, and the examples that show how to write them."""

import ast
import os
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import pipeline
from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.metrics import read_metrics
from pipeline.data.loading.augment import cutmix
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.randomness import Randomness
from tests.support import TINY, make_step, random_pixels, run, same_files, train_here, words

EXAMPLES = Path(pipeline.__file__).parents[1] / "examples"
SHORT = ["train.steps=4", "data.validation_images=0"]
STATEFUL = """
import os, signal, torch
from pipeline import NCAT, Outcome

class Mine(NCAT):
    '''Its state differs from rank to rank, and it has a parameter of its own.'''

    class Settings(NCAT.Settings):
        weight: float = 1

    def setup(self, model):
        self.mean_loss, self.epochs = torch.ones(()), []
        self.temperature = torch.rand(()).add(1).requires_grad_()

    def parameters(self):
        return {"temperature": self.temperature}

    def loss(self, model, batch, adversary):
        outcome = super().loss(model, batch, adversary)
        self.mean_loss.lerp_(outcome.loss.detach(), 0.5)
        return Outcome(outcome.loss * self.temperature / self.mean_loss.clone(), outcome.attacked)

    def end_epoch(self, model, epoch):
        self.epochs.append(epoch)
        if os.environ.get("STOP") and epoch == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    def state_dict(self):
        return {"mean_loss": self.mean_loss, "epochs": self.epochs}

    def load_state_dict(self, state):
        self.mean_loss.copy_(state["mean_loss"])
        self.epochs = state["epochs"]

class Careless(NCAT):
    def loss(self, model, batch, adversary):
        model.module(100 * batch.images)
        return super().loss(model, batch, adversary)
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(STATEFUL)
    return tmp_path / "mine.py"


def test_a_method_with_state_of_its_own_resumes_bit_for_bit_on_two_ranks(mine, source, tmp_path):
    settings = [f"method.name={mine}:Mine", "data.train_images=64", "data.validation_images=0"]
    run(*words(source, tmp_path / "whole", *settings), ranks=2)
    broken = words(source, tmp_path / "broken", *settings)
    assert "Stopped and saved at step 3" in run(*broken, ranks=2, env={"STOP": "1"}, status=1)
    run(*broken, ranks=2)
    same_files(tmp_path / "whole", tmp_path / "broken")
    state, _ = load_checkpoint(tmp_path / "whole/checkpoints")
    assert state["method/0/state/mean_loss"] != state["method/1/state/mean_loss"]
    assert state["method_parameters/temperature"] != make_step(settings[0]).method.temperature


def test_a_subclass_keeps_its_own_default_and_inherits_the_others(mine):
    method = load_recipe("imagenet100-ncat", [f"method.name={mine}:Mine"]).method
    assert (method.weight, method.noise) == (1, 2 / 255)
    overrides = [f"method.name={mine}:Mine", "method.weight=1/4"]
    method = load_recipe("cifar10-small-best", overrides).method
    assert (method.weight, method.radius_ramp) == (0.25, 0.5)
    assert method.threats == ["linf", "linf", "l1"]


def test_a_run_does_not_go_on_with_changed_code_unasked(cli, mine, source, tmp_path):
    command = words(source, tmp_path / "run", *SHORT, f"method.name={mine}:Mine")
    cli(*command)
    mine.write_text(STATEFUL + "# A comment is no change.")
    cli(*command)
    mine.write_text(STATEFUL.replace("0.5", "0.9"))
    assert "has changed since" in cli(*command, status=2)
    cli(*command, "train.on_code_change=continue")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("class Settings: pass", "subclass of Method.Settings"),
        ("def __init__(self): pass", "must take the settings"),
        ("def state_dict(self): return {}", "must define `load_state_dict` too"),
        ("def parameters(self): return []", "must return a dict"),
        (
            "def loss(self, model, batch, _): return model(batch.images).sum()",
            "must return Outcome",
        ),
        ("def loss(self, model, batch, _): return Outcome(model(batch.images), 0)", "one number"),
    ],
)
def test_a_mistake_in_a_method_is_named(tmp_path, body, message):
    (tmp_path / "m.py").write_text(
        f"from pipeline import NCAT, Outcome\nclass M(NCAT):\n    {body}\n"
    )
    with pytest.raises(ValueError, match=message):
        make_step("train.batch_size=4", f"method.name={tmp_path}/m.py:M")(0, random_pixels(4))


def test_a_call_of_the_bare_module_leaves_the_running_statistics_alone(mine):
    steps = [
        make_step(
            "model.name=small", "train.batch_size=8", f"method.name={name}", recipe="cifar10-ncat"
        )
        for name in ("ncat", f"{mine}:Careless")
    ]
    for step in steps:
        step(50, random_pixels(8))
    found = [
        {name: each for name, each in step.model.named_buffers() if "running" in name}
        for step in steps
    ]
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_module_and_an_entry_point_name_a_method_too(mine, tmp_path, monkeypatch):
    shutil.copy(mine, tmp_path / "lab_methods.py")
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text(
        "[ncat_pipeline.methods]\nours = lab_methods:Mine\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("lab_methods:Mine", "ours"):
        assert load_recipe("cifar10-small", [f"method.name={name}"]).method.weight == 1


def test_a_run_of_the_example_method_needs_its_file_only_to_train(cli, source, tmp_path):
    file = shutil.copy(EXAMPLES / "own_method.py", tmp_path / "renamed.py")
    overrides = dict(each.split("=") for each in [*TINY, *SHORT])
    overrides |= {"method.name": f"{file}:LogitPairing", "method.strength": 2}
    folder = pipeline.train("cifar10-small", source, tmp_path / "run", overrides)
    assert read_metrics(folder / "metrics.jsonl")[-1]["pairing"] > 0
    wrong = words(
        source, tmp_path / "other", f"method.name={file}:LogitPairing", "method.strenght=1"
    )
    assert "Did you mean method.strength?" in cli(*wrong, status=2)

    file.unlink()
    cli("evaluate", folder, "--suite=fast", "--images=4", "--curve-images=0")
    cli("export", folder, "--out", tmp_path / "model.safetensors")
    assert "run" in cli("report", folder, "--out", tmp_path / "report")


def test_the_example_logger_writes_an_offline_run(source, tmp_path):
    wandb = pytest.importorskip("wandb")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    logger = f"train.loggers=tensorboard,{EXAMPLES}/wandb_logger.py:WeightsAndBiases"
    printed = run(
        *words(source, tmp_path / "run", "train.epochs=1", "data.validation_images=4", logger),
        env=offline,
    )
    assert "goes on without it" not in printed
    (record,) = (tmp_path / "run" / wandb.__name__).glob("offline-run-*/*.wandb")
    for name in (b"train/loss", b"validation/union", b"clean_attacked_difference/l1"):
        assert name in record.read_bytes()


def test_a_logger_that_fails_is_dropped_and_the_run_goes_on(cli, source, tmp_path):
    (tmp_path / "log.py").write_text(
        "from pipeline import Logger\nclass Down(Logger):\n    def scalars(self, *_): 1 / 0\n"
    )
    printed = cli(*words(source, tmp_path / "run", *SHORT, f"train.loggers={tmp_path}/log.py:Down"))
    assert printed.count("Down failed at line 3") == 1
    assert "Finished" in printed


def test_the_example_loop_learns_a_robust_model():
    with torch.random.fork_rng():
        result = runpy.run_path(str(EXAMPLES / "plain_loop.py"))["result"]
    assert result.clean > 0.8 and result.union > 0.4


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=os.path.basename)
def test_examples_import_only_public_names(example):
    for node in ast.walk(ast.parse(example.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pipeline"):
            assert node.module == "pipeline"
            assert {each.name for each in node.names} <= set(pipeline.__all__)


def test_tensorboards_hparams_tab_gets_each_runs_settings(source, tmp_path):
    train_here(source, tmp_path, *SHORT, "method.weight=2.5")
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    content = board.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["method.weight"].number_value == 2.5
    assert hparams["model.name"].string_value == "small"


@pytest.mark.parametrize("probability", [0.3, 1])
def test_cutmix_gives_each_label_its_proportion_of_the_pixels(probability):
    labels = torch.arange(2000) % 4
    images = (labels / 4).view(-1, 1, 1, 1).expand(-1, 3, 20, 30)
    mixed, targets = cutmix(images, labels, 4, probability, Randomness(0))
    counted = torch.stack([(mixed == label / 4).float().mean((1, 2, 3)) for label in range(4)], 1)
    torch.testing.assert_close(targets, counted)
    assert (targets.amax(1) < 1).float().mean() == pytest.approx(probability, abs=0.03)
