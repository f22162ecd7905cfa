"""The commands, options, recipes, keys and Python names in release 0.1.0's manual still work."""

import json
import shlex

import numpy as np
import pytest
import torch
import typer
import yaml

import pipeline
from launchers.cli import app as launcher
from pipeline.cli import app
from pipeline.recipes.loading import load_recipe

PROGRAMS = {"ncat-pipeline": app, "ncat-launch": launcher}
# How the changelog says to get what these names meant.
MUON = "method.threats=linf,linf,l1 train.optimizer=muon train.warmup=0.05"
CHANGED_RECIPES = {
    "cifar10-small-best": f"cifar10-small {MUON} train.epochs=18",
    "cifar10-best": f"cifar10-ncat {MUON} train.epochs=80 train.batch_size=128 "
    "method.radius_ramp=0.5 model.activation=silu",
}


def command_named(program, name):
    return typer.main.get_command(PROGRAMS[program]).commands[name]


def flattened(document, prefix=""):
    for key, value in document.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def test_every_option_exists_and_every_command_in_the_manual_parses(release):
    interface = json.loads((release / "interface.json").read_text())
    for name, options in interface["options"].items():
        present = {each for found in command_named(*name.split()).params for each in found.opts}
        assert {option for option in options if option.startswith("-")} <= present, name
    assert len(interface["commands"]) > 30
    for line in interface["commands"]:
        program, name, *words = shlex.split(line, comments=True)
        command_named(program, name).make_context(name, words)


def test_every_recipe_and_method_means_what_it_meant(release):
    """As a file, by its name, and with each of its keys given on the command line."""
    methods = json.loads((release / "interface.json").read_text())["methods"]
    for path in (release / "recipes").iterdir():
        stored = dict(flattened(yaml.safe_load(path.read_text())))
        recipe = load_recipe(path, [])
        for key, value in flattened(yaml.safe_load(recipe.to_yaml())):
            assert stored.get(key, value) == value, (path.name, key)
        overrides = [f"{key}={json.dumps(value)}" for key, value in stored.items()]
        assert load_recipe("cifar10-ncat", overrides) == recipe, path.name
        if path.stem in CHANGED_RECIPES:
            name, *words = CHANGED_RECIPES[path.stem].split()
            assert load_recipe(name, words) == recipe
        elif path.stem not in methods:
            assert load_recipe(path.stem, []).method.name == stored["method.name"]


@pytest.mark.parametrize("setting", ["auto", "true", "graphs", "false"])
def test_every_way_of_compiling_can_still_be_named(setting):
    assert load_recipe("cifar10-small", [f"train.compile={setting}"]).train.compile == setting


def test_the_manuals_python_runs(release):
    images = np.load(release / "store/test-images.npy")[:8].transpose(0, 3, 1, 2) / 255
    labels = np.load(release / "store/test-labels.npy")[:8]
    model = pipeline.load_model(release / "finished/muon", weights="last")
    options = {"suite": "fast", "seed": 1, "chunk_size": 4, "batch_size": 4}
    result = pipeline.evaluate(model, images, labels, {"linf": 8 / 255, "l1": 2}, **options)
    assert result.union <= result.robust["l1"] <= result.clean
    assert np.mean(np.asarray(result.per_image["linf"])) == result.robust["linf"]
    assert isinstance(result.warnings, list) and result.passes.forward > 0
    with pytest.raises(ValueError):
        pipeline.evaluate(model, images * 255, labels, {"linf": 8 / 255}, suite="fast")

    options = {"threats": {"linf": 8 / 255, "l1": 2}, "weight": 5, "scaler": None}
    criterion = pipeline.NCATLoss(model.train(), total_steps=10, **options)
    with torch.autocast("cpu", torch.bfloat16):
        loss = criterion(torch.from_numpy(images).float(), torch.from_numpy(labels))
    loss.backward()
    assert all(value.grad.isfinite().all() for value in model.parameters())
    criterion.load_state_dict(criterion.state_dict())
