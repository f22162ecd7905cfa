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

from pipeline.config.loading import load_recipe
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.torchrun import torchrun_command
from pipeline.runtime.world import World
from pipeline.training.start import train

BATCH_NAMES = [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]
# Two slots, eight steps an epoch.
TINY = [
    "train.batch_size=32",
    "train.micro_batch=16",
    "method.group_size=16",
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


def train_here(data, out, *overrides, stop=None):
    recipe = load_recipe("cifar10-small", [*TINY, *overrides])
    train(recipe, data, out, World(), stop or StopRequest())
    return out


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
