"""Commands and their parts on small and large inputs, each beside a baseline in the same run.

`python -m benchmarks.interfaces CIFAR_STORE [--only NAME]...` prints a Markdown table. Run it on
quiet cores.
"""

import io
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from benchmarks.step import make_step, plan_on_noise
from launchers.cli import app as launcher
from pipeline.artifacts.checkpoints import load_checkpoint, save_checkpoint
from pipeline.artifacts.evaluations import Chunk, EvaluationFolder
from pipeline.artifacts.positions import Position
from pipeline.attacks.gradient import input_gradient, losses_for
from pipeline.cli import app
from pipeline.data.dataset import held_out_images
from pipeline.data.opening import open_dataset
from pipeline.evaluation.metered import evaluating
from pipeline.methods import METHODS
from pipeline.models.weights import load_model
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World
from pipeline.threats import make_threats
from pipeline.training.state import step_state
from pipeline.training.validator import accuracies

# What was timed, its seconds, the baseline, and the baseline's seconds.
Row = tuple[str, float, str, float]


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least of so many tries."""
    taken = math.inf
    for _ in range(repeats):
        started = time.perf_counter()
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            work()
        torch.get_device_module(World.from_environment().device).synchronize()
        taken = min(taken, time.perf_counter() - started)
    return taken


def call(*words: object, app: typer.Typer = app) -> Callable[[], object]:
    return lambda: app([str(word) for word in words], standalone_mode=False)


def seconds_and_passes(method: str) -> tuple[float, float]:
    """Of one ResNet-18 step on 16 images. An attack of several steps takes two."""
    keys = {"steps", "l1_steps"} & {*METHODS.built_in[method].setting_names()}
    settings = [f"method.name={method}", *(f"method.{key}=2" for key in keys)]
    settings += ["train.batch_size=16", "train.compile=false", "model.weights=unread"]
    world = World.from_environment()
    plan, batch = plan_on_noise(world, "cifar10-ncat", *settings)
    step = make_step(plan, batch, world)
    cost = step.method.cost()
    assert cost
    return seconds(partial(step, plan.total_steps - 1, batch), 3), cost.passes


@dataclass
class Interfaces:
    cifar: Path
    work: Path

    @cached_property
    def run(self) -> Path:
        short = ["train.epochs=1", "data.validation_images=0"]
        seconds(
            call("train", "cifar10-small", "--data", self.cifar, "--out", self.work / "run", *short)
        )
        return self.work / "run"

    def start_up(self) -> Iterator[Row]:
        def process(*words: object) -> float:
            command = [sys.executable, *map(str, words)]
            return seconds(partial(subprocess.run, command, capture_output=True), 3)

        baseline = process("-c", "import torch")
        for words in (
            "pipeline --help",
            "pipeline recipes cifar10-ncat",
            "pipeline train cifar10-ncat --data=d --out=r train.epoch=1",
            "launchers status .",
        ):
            yield f"`{words}`", process("-m", *words.split()), "`import torch`", baseline

    def steps(self) -> Iterator[Row]:
        """A ratio of 1 means that a method costs its passes and no more."""
        found = {name: seconds_and_passes(name) for name in METHODS.built_in}
        plain_seconds, plain_passes = found.pop("plain")
        for name, (taken, passes) in found.items():
            baseline = passes * plain_seconds / plain_passes
            yield f"A step of `{name}`", taken, f"{passes:g} passes of a plain step", baseline

    def saving(self) -> Iterator[Row]:
        world, plain = World.from_environment(), self.work / "plain.pt"
        for recipe in ("cifar10-small", "cifar10-wrn-ncat"):
            step = make_step(*plan_on_noise(world, recipe, "train.compile=false"), world)
            state, folder = step_state(step, world), self.work / recipe
            ours = seconds(partial(save_checkpoint, folder, state, Position()), 2)
            theirs = seconds(partial(torch.save, state, plain), 2)
            yield f"Saving `{recipe}`", ours, "`torch.save`", theirs
            ours = seconds(partial(load_checkpoint, folder), 2)
            theirs = seconds(partial(torch.load, plain), 2)
            yield f"Resuming `{recipe}`", ours, "`torch.load`", theirs

    def evaluation(self) -> Iterator[Row]:
        """A ratio of 1 means that all the time goes into the network."""
        world, dataset = World.from_environment(), open_dataset(self.cifar)
        model = load_model(self.run).to(world.device)
        images, labels = held_out_images(dataset, "test", range(125), world.device)
        with evaluating(model, world.device):
            each = seconds(lambda: input_gradient(model, images, losses_for(labels)), 5) / 250
        threats = make_threats(load_recipe("cifar10-small").radii)
        taken = seconds(lambda: accuracies(model, dataset, 1000, threats, world, StopRequest()))
        yield "Validation, 1,000 images", taken, "60 passes an image", 60_000 * each
        for suite, count in (("fast", 50), ("fast", 500), ("apgd", 25)):
            out = self.work / f"{suite}-{count}"
            taken = seconds(
                call("evaluate", self.run, "--suite", suite, "--images", count, "--out", out)
            )
            passes = EvaluationFolder(out).results().passes
            yield (
                f"`{suite}`, {count} images",
                taken,
                "its passes in full batches",
                (passes.forward + passes.backward) * each,
            )

    def reporting(self) -> Iterator[Row]:
        """The chunks are copies of one real chunk."""
        one = EvaluationFolder(self.work / "one")
        settings = ["--suite=fast", "--images=250", "--chunk-size=250", "--curve-images=0"]
        seconds(call("evaluate", self.run, *settings, "--out", one.path))
        chunk = one.read_chunk(one.plan(), 0)
        seconds(call("report", one.path, "--out", one.path / "report"))
        for count in (1000, 50_000):
            folder = EvaluationFolder(self.work / str(count))
            plan = one.plan().model_copy(update={"images": count})
            folder.adopt(plan)
            shutil.copy(one.gradients_file, folder.gradients_file)
            for index in range(plan.chunks):
                header = chunk.header.model_copy(update={"plan": plan.digest(), "index": index})
                folder.write_chunk(Chunk(header, chunk.arrays))
            reading = seconds(partial(_read_chunks, folder))
            for words in (["aggregate"], ["report", "--out", folder.path / "report"]):
                yield (
                    f"`{words[0]}`, {count:,} images",
                    seconds(call(*words, folder.path)),
                    "`numpy.load` of the chunks",
                    reading,
                )

    def submit(self) -> Iterator[Row]:
        baseline = seconds(lambda: shutil.copytree(self.cifar, self.work / "copy"))
        for runs in (1, 64):
            seeds = ",".join(map(str, range(runs)))
            words = ["submit", "cifar10-ncat", "--cluster=gpu", "--data", self.cifar, "--dry-run"]
            command = call(
                *words, "--out", self.work / "sweep", f"--sweep=seed={seeds}", app=launcher
            )
            yield (
                f"`submit --dry-run`, {runs} run(s)",
                seconds(command),
                "copying the store",
                baseline,
            )


def _read_chunks(folder: EvaluationFolder) -> list[dict[str, np.ndarray]]:
    return [dict(np.load(path)) for path in folder.chunks.glob("*.npz")]


PARTS = ("start_up", "steps", "saving", "evaluation", "reporting", "submit")


def main(
    cifar: Path,
    only: Annotated[list[str] | None, typer.Option(help=", ".join(PARTS))] = None,
) -> None:
    tune_process(World.from_environment().device)
    print("| What | Seconds | Baseline | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as work:
        interfaces = Interfaces(cifar, Path(work))
        for part in only or PARTS:
            for what, taken, baseline, theirs in getattr(interfaces, part)():
                print(f"| {what} | {taken:.3g} | {baseline} | {taken / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
