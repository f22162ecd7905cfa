"""Helpers that run the product as a user does, and models to run it on."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import torch
from torch import nn

from pipeline.artifacts.metrics import read_metrics
from pipeline.data.dataset import Labelled, MemoryDataset
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.torchrun import torchrun_command
from pipeline.runtime.world import World
from pipeline.training.plan import plan_training
from pipeline.training.start import train
from pipeline.training.step import TrainingStep

CPU = torch.device("cpu")
BATCH_NAMES = [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]
# Two micro-batches, eight steps an epoch.
TINY = [
    "train.batch_size=32",
    "train.micro_batch=16",
    "data.train_images=256",
    "train.epochs=2",
    "train.precision=fp32",
    "train.log_every=2",
    "train.checkpoint_every=3",
    "train.validate_every=1",
]
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def command(*words, ranks=None, module="pipeline"):
    launcher = torchrun_command(ranks) if ranks else [sys.executable]
    return [*launcher, "-m", module, *map(str, words)]


def run(*words, status=0, env=None, **how):
    """Returns all that the command printed."""
    done = subprocess.run(
        command(*words, **how),
        env=os.environ | ENVIRONMENT | (env or {}),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=400,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@contextmanager
def started(*words, **how):
    process = psutil.Popen(
        command(*words, **how),
        env=os.environ | ENVIRONMENT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        yield process
    finally:
        kill_tree(process)
        process.communicate()


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return found


def train_here(data, out, *overrides, stop=None, recipe="cifar10-small"):
    recipe = load_recipe(recipe, [*TINY, *overrides])
    train(recipe, data, out, World(), stop or StopRequest())
    return out


class StopAfter(StopRequest):
    """Asks to stop once it has been looked at so many times."""

    def __init__(self, looks):
        self.looks = looks

    @property
    def is_set(self):
        self.looks -= 1
        return self.looks < 0


class StopOnce(StopRequest):
    """Asks to stop once the condition holds."""

    def __init__(self, condition):
        self.condition = condition

    @property
    def is_set(self):
        return self.condition()


def make_step(*overrides, precision="fp32", recipe="cifar10-small", side=16, world=None):
    """A training step for a run of 100 steps on images of the given side."""
    images = Labelled(np.zeros((256, side, side, 3), np.uint8), np.zeros(256, np.int64))
    splits = dict.fromkeys(["train", "validation", "test"], images)
    dataset = MemoryDataset("zeros", list("0123456789"), splits)
    plan = plan_training(load_recipe(recipe, ["train.steps=100", *overrides]), dataset)
    return TrainingStep(plan.first_model(with_weights=False), plan, world or World(), precision)


def random_pixels(count, seed=0, side=16):
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.randint(256, (count, side, side, 3), generator=generator, dtype=torch.uint8)
    return pixels, torch.randint(10, (count,), generator=generator)


def words(data, out, *overrides):
    return "train", "cifar10-small", "--data", data, "--out", out, *TINY, *overrides


def same_files(first, second):
    for path in (first / "checkpoints").iterdir():
        if not path.name.startswith("step-") or path == max(path.parent.iterdir()):
            assert path.read_bytes() == (second / "checkpoints" / path.name).read_bytes(), path.name
    timeless = dict.fromkeys(["images_per_second", "data_wait"])
    lines = [
        [line | timeless for line in read_metrics(each / "metrics.jsonl")]
        for each in (first, second)
    ]
    assert lines[0] == lines[1]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_records(folder, name):
    return np.fromfile(folder / f"{name}.bin", np.uint8).reshape(-1, 3073)


def linear_problem(classes, count=48, seed=0, side=8):
    """A linear model, for which an attack's best result is known, and images it labels itself."""
    generator = torch.Generator().manual_seed(seed)
    layer = nn.Linear(3 * side * side, classes)
    layer.weight.data = torch.randn(layer.weight.shape, generator=generator)
    layer.bias.data = -layer.weight.data.sum(1) / 2
    model = nn.Sequential(nn.Flatten(), layer).eval()
    images = (1.2 * torch.rand(count, 3, side, side, generator=generator) - 0.1).clamp(0, 1)
    return model, images, model(images).argmax(1)


class Wrapped(nn.Module):
    def __init__(self, model, before=lambda images: images, after=lambda logits: logits):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, images):
        return self.after(self.model(self.before(images)))


def quantise(images):
    return (images * 255).round() / 255


def perceptual_distance(model, first, second):
    """By `small`'s features, written out from the definition and with no hooks."""

    def maps(images):
        features = (images - model.mean) / model.std
        for place, layer in enumerate(model.network[:9]):
            features = layer(features)
            if place in (3, 7, 8):
                yield features

    return distance_between(maps(first), maps(second))


def distance_between(first, second):
    total = 0
    for pair in zip(first, second, strict=True):
        before, after = (
            each / (each.square().sum(1, keepdim=True).sqrt() + 1e-10) for each in pair
        )
        total += (before - after).square().sum((1, 2, 3)) / (before.shape[2] * before.shape[3])
    return total.detach().sqrt()
