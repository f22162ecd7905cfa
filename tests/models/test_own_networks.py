"""A user's network is the same model in training, in evaluation and after it is stored."""

import sys

import pytest
import torch
from torch import nn

from pipeline import load_model
from pipeline.cli import app
from pipeline.errors import Stopped
from pipeline.models.behaviour import measure_behaviour
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.models.initial import load_initial_weights
from pipeline.models.outside import open_model
from pipeline.models.weights import read_weights, save_weights
from pipeline.recipes.loading import load_recipe
from tests.models.test_checkpoints import SOURCE
from tests.simulated_gpu import simulated
from tests.support import CPU, StopAfter, Wrapped, contents, train_here, words

SHORT = ["train.steps=3", "data.validation_images=0"]
NETWORK = """
from torch import nn
from my_layers import Activation

def build(classes, width=4, in_channels=3):
    layers = nn.Conv2d(in_channels, width, 4, 4), Activation(), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * width, classes))
"""
LAYERS = """
from torch import nn

class Activation(nn.Module):
    def forward(self, x):
        return {}
"""
IMAGES = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes the network, and the module that it imports with this formula for its activation."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(formula="x.relu()"):
        (tmp_path / "net.py").write_text(f"{NETWORK}# A comment on {formula}\n")
        (tmp_path / "my_layers.py").write_text(LAYERS.format(formula))
        sys.modules.pop("my_layers", None)

    write()
    return write


def first_model(*overrides, shape=(3, 32, 32)):
    settings = load_recipe("cifar10-small", overrides).model
    model = Classifier(Blueprint(model=settings, classes=10, image_shape=shape))
    load_initial_weights(model)
    return model.eval()


@pytest.mark.parametrize(
    ("keys", "normalize"),
    [
        ([], None),
        (["model.mean=0,0,0"], "none"),
        (["model.mean=0.5", "model.std=0.2,0.3,0.4"], "0.5:0.2,0.3,0.4"),
    ],
)
def test_training_and_evaluation_give_a_network_the_same_images(edit, tmp_path, keys, normalize):
    network = open_model("net.py:build", None, CPU, classes=10)[0].network
    torch.save(network.state_dict(), "net.pt")
    trained = first_model("model.name=net.py:build", "model.weights=net.pt", *keys)
    scored, _ = open_model(
        "net.py:build", None, CPU, checkpoint=tmp_path / "net.pt", normalize=normalize
    )
    assert trained(IMAGES).equal(scored(IMAGES))
    assert trained(IMAGES).equal(network(IMAGES)) == (normalize in (None, "none"))


@pytest.mark.parametrize("name", ["small", "wrn-10-1", "torchvision:resnet18", "net.py:build"])
def test_networks_take_grey_images(edit, name):
    model = first_model(f"model.name={name}", shape=(1, 28, 28))
    assert model(torch.rand(2, 1, 28, 28)).shape == (2, 10)


def test_arguments_reach_a_librarys_network():
    keys = "model.name=timm:vit_tiny_patch16_224", "model.args.img_size=32", "model.args.depth=1"
    model = first_model(*keys)
    assert len(model.network.blocks) == 1 and model(IMAGES).shape == (4, 10)


def test_a_changed_network_is_refused_and_a_new_comment_is_not(cli, edit, source, tmp_path):
    run, keys = tmp_path / "run", [*SHORT, "model.name=net.py:build", "model.args.width=6"]
    with pytest.raises(Stopped):
        train_here(source, run, *keys, stop=StopAfter(0))
    cli("export", run, "--out", "model.safetensors")
    logits, before = load_model(run)(IMAGES), contents(run)
    for formula in ("x.sigmoid()", "x + (x.relu() - x).detach()"):
        edit(formula)
        for arguments in ([run], [run, "raw"], ["model.safetensors"]):
            with pytest.raises(ValueError, match="has changed"):
                load_model(*arguments)
        with pytest.raises(ValueError, match="has changed"):
            train_here(source, run, *keys)
        assert contents(run) == before
    edit("x.clamp(min=0)")
    with torch.inference_mode():
        assert load_model(run)(IMAGES).equal(logits)
    train_here(source, run, *keys)


def test_stored_arguments_are_not_passed_to_code_unasked(edit, source, tmp_path):
    run = train_here(source, tmp_path / "run", *SHORT, "model.name=net.py:build")
    model, header = read_weights(run)
    for change in ({"args": {"width": 4}}, {"name": "torch.nn:Identity"}):
        settings = header.blueprint.model.model_copy(update=change)
        blueprint = header.blueprint.model_copy(update={"model": settings})
        save_weights(
            tmp_path / "theirs.safetensors",
            model,
            header.model_copy(update={"blueprint": blueprint}),
        )
        with pytest.raises(ValueError, match="NCAT_FACTORY"):
            load_model(tmp_path / "theirs.safetensors")


@pytest.mark.parametrize("masked", [-1e9, -torch.inf])
def test_behaviour_ignores_rounding_and_nothing_else(masked):
    model = first_model()
    exact = first_model().double()

    def behaviour(network, **changes):
        def mask(logits):
            return nn.functional.pad(logits.float(), (0, 1), value=masked)

        return measure_behaviour(Wrapped(Wrapped(network, **changes), after=mask), (3, 32, 32), CPU)

    assert behaviour(model).matches(behaviour(exact, before=torch.Tensor.double))
    for changes in (
        {"before": lambda images: images.flip(3)},
        {"before": lambda images: (images + images.detach()) / 2},
        {"after": lambda logits: logits + 0.01 * (torch.arange(10) == 9)},
    ):
        assert not behaviour(model).matches(behaviour(model, **changes))


@simulated()
def test_a_network_that_puts_itself_on_the_gpu_trains_and_loads_on_the_cpu(source, tmp_path):
    (tmp_path / "net.py").write_text(SOURCE.replace("4 * widths[0]", "64 * widths[0]"))
    name, out = f"model.name={tmp_path / 'net.py'}:on_the_gpu", tmp_path / "run"
    app(list(map(str, words(source, out, *SHORT, name))), standalone_mode=False)
    assert load_model(out)(IMAGES).shape == (4, 10)
