"""Writes 0.1.0.tar.xz: tiny files of every kind that release 0.1.0 stores, written by its code.

Run it in a checkout of that release, as `python - ARCHIVE < write_fixtures.py`. An exported program
records the paths of the checkout and of PyTorch, so keep both in places that are not private.
"""

import json
import re
import shutil
import socket
import sys
import tarfile
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image
from pipeline.config.catalog import METHODS
from pipeline.config.loading import load_recipe

import pipeline
from launchers.cli import app as launcher
from pipeline.cli import app
from pipeline.errors import Stopped
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.training import start

ROOT = Path("/tmp/ncat-0.1.0")
SHORT = [
    *("train.batch_size=24", "train.micro_batch=12", "method.group_size=12", "train.epochs=40"),
    *("train.precision=fp32", "train.log_every=20", "train.validate_every=36", "data.flip=false"),
    *("data.crop_padding=1", "threats.linf=0.05", "threats.l2=0.5", "threats.l1=3"),
    "method.weight=1",
]
RUNS = {
    "sgd": ["cifar10-small"],
    "muon": ["cifar10-small-best", "model.name=wrn-10-1", "method.choice=weighted"],
    # The release took this setting, which its method does not use.
    "factory": ["cifar10-small", f"model.name={ROOT}/net.py:build", "method.steps=50"],
}
FACTORY = """from torch import nn


def build(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, classes))
"""


def command(*words):
    app([str(word) for word in words], standalone_mode=False)


def write_store(name, classes, count, sides, *options):
    """Each class is a pattern of 4×4 coloured squares, of which each image changes a few."""
    random = np.random.default_rng(0)
    for label in range(classes):
        pattern = random.integers(0, 2, (4, 4, 3))
        (ROOT / "source" / str(label)).mkdir(parents=True)
        for number in range(count):
            pixels = (60 + 130 * (pattern ^ (random.random(pattern.shape) < 0.1))).astype(np.uint8)
            size = [sides[number % len(sides)]] * 2
            image = Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST)
            image.save(ROOT / "source" / str(label) / f"{number}.png")
    shares = ["--test-share", 0.2, "--validation-share", 0.1]
    command(
        "prepare", "folder", "--source", ROOT / "source", "--out", ROOT / name, *shares, *options
    )
    shutil.rmtree(ROOT / "source")


def thinned(*args, make=start.first_model):
    """All but 8 channels of each layer start at zero and stay there, so the files compress well."""
    model = make(*args)
    layers = [layer for layer in model.modules() if getattr(layer, "weight", None) is not None]
    for layer in layers if len(layers) > 1 else []:
        if layer is not layers[-1]:
            layer.weight.data[8:] = 0
        if layer.weight.dim() > 1:
            layer.weight.data[:, torch.arange(layer.weight.shape[1]) % 128 >= 8] = 0
    return model


class StopIn(StopRequest):
    """Asks to stop soon after the run's first validation."""

    def __init__(self, run):
        self.run, self.looks = run, 0

    @property
    def is_set(self):
        self.looks += (self.run / "checkpoints/last.safetensors").exists()
        return self.looks > 8


def write_run(name, recipe, *overrides):
    """The run as it was stopped, and a copy of it that the release then finished."""
    settings = load_recipe(recipe, [*SHORT, *overrides])
    stopped, finished = ROOT / "stopped" / name, ROOT / "finished" / name
    try:
        start.train(settings, ROOT / "store", stopped, World(), StopIn(stopped))
    except Stopped:
        min(stopped.glob("checkpoints/step-*")).unlink()
        shutil.copytree(stopped, finished)
    start.train(settings, ROOT / "store", finished, World(), StopRequest())
    images = np.load(ROOT / "store/test-images.npy").transpose(0, 3, 1, 2) / np.float32(255)
    logits = pipeline.load_model(finished)(torch.from_numpy(images))
    np.save(ROOT / f"logits-{name}.npy", logits.detach().numpy())


def write_interface():
    """Every option, every command that the manual shows, and each recipe and method in full."""
    options = {
        f"{program} {name}": [option for each in found.params for option in each.opts]
        for program, group in (("ncat-pipeline", app), ("ncat-launch", launcher))
        for name, found in typer.main.get_command(group).commands.items()
    }
    manual = "".join(path.read_text() for path in [Path("README.md"), *Path().glob("docs/*.md")])
    shown = re.findall(r"^ncat-(?:pipeline|launch) .*", manual.replace("\\\n", ""), re.MULTILINE)
    recipes = {
        path.stem: load_recipe(path.stem, []) for path in Path().rglob("config/recipes/*.yaml")
    }
    for name in METHODS:
        weights = [f"model.weights={ROOT}/finished/sgd"] if name == "eat" else []
        recipes[name] = load_recipe("cifar10-small", [f"method.name={name}", *weights])
    (ROOT / "recipes").mkdir()
    for name, recipe in recipes.items():
        (ROOT / "recipes" / f"{name}.yaml").write_text(recipe.to_yaml())
    interface = {"options": options, "commands": sorted(set(shown)), "methods": list(METHODS)}
    (ROOT / "interface.json").write_text(json.dumps(interface))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


ROOT.mkdir()
torch.set_num_threads(1)
socket.gethostname = lambda: "host"  # TensorBoard puts it in its files' names.
start.first_model = thinned
start.Monitor.images = lambda *_: None  # They would be most of the archive.
(ROOT / "net.py").write_text(FACTORY)
write_interface()
write_store("store", 12, 14, [8])
write_store("photographs", 2, 10, [20, 24], "--size", 16)
for name, words in RUNS.items():
    write_run(name, *words)
for suffix in ("pt2", "safetensors"):
    command("export", ROOT / "finished/sgd", "--out", ROOT / f"export.{suffix}")
settings = ["--suite", "fast", "--chunk-size", 18, "--curve-images", 8]
command("evaluate", ROOT / "finished/sgd", *settings)
radius = ["--threat", "linf=0.05", "--data", ROOT / "store"]
command("evaluate", ROOT / "export.pt2", *settings, *radius, "--out", ROOT / "evaluation")
with tarfile.open(sys.argv[1], "w:xz", preset=9) as archive:
    archive.add(ROOT, ".", filter=anonymous)
shutil.rmtree(ROOT)
