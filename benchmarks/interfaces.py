"""Every interface on a small and a large input, each beside a baseline in the same run.

`python -m benchmarks.interfaces CIFAR_STORE PHOTOGRAPHS [--only NAME]...` prints a Markdown table.
PHOTOGRAPHS is a folder of class folders. Run it on quiet cores.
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
from PIL import Image
from torchvision import transforms

from benchmarks import loaders
from launchers.cli import app as launcher
from pipeline.artifacts.checkpoints import Position, load_checkpoint, save_checkpoint
from pipeline.artifacts.evaluations import Chunk, EvaluationFolder
from pipeline.attacks.gradient import input_gradient, losses_for
from pipeline.cli import app
from pipeline.config.catalog import METHODS
from pipeline.data.dataset import held_out_images
from pipeline.data.opening import open_dataset
from pipeline.data.sources.noise import Noise
from pipeline.evaluation.metered import evaluating
from pipeline.models.weights import load_model
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World
from pipeline.threats import make_threats
from pipeline.training.loader import TrainingLoader
from pipeline.training.start import first_model
from pipeline.training.step import TrainingStep
from pipeline.training.validation import validate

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


def make_learner(name: str, *overrides: str) -> tuple[TrainingStep, Callable[[], object]]:
    """On random pixels. Also returns what takes a step."""
    recipe, world = load_recipe(name, ["train.compile=false", *overrides]), World.from_environment()
    dataset = Noise(224 if name.startswith("imagenet") else 32)
    model = first_model(recipe, dataset.description, with_weights=False)
    learner = TrainingStep(model, recipe, 1000, world, choose_precision("auto", world))
    ((_, slots),) = TrainingLoader(dataset, recipe, world).steps(range(1))
    return learner, lambda: learner.step(901, slots)


@dataclass
class Interfaces:
    cifar: Path
    photographs: Path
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

    def prepare(self) -> Iterator[Row]:
        files, resize = sorted(self.photographs.glob("*/*")), transforms.Resize(256)
        each = seconds(
            lambda: [resize(Image.open(file).convert("RGB")) for file in files], 2
        ) / len(files)
        for name, copies in (("warm", 1), ("few", 2), ("many", 20)):
            source = self.work / name
            for file in files:
                (source / file.parent.name).mkdir(parents=True, exist_ok=True)
                for copy in range(copies):
                    (source / file.parent.name / f"{copy}-{file.name}").symlink_to(file.resolve())
            taken = seconds(
                call("prepare", "folder", "--source", source, "--out", f"{source}-store")
            )
            if name != "warm":
                count = copies * len(files)
                yield (
                    f"`prepare`, {count:,} photographs",
                    taken,
                    "decoding and resizing them in one thread",
                    each * count,
                )
        for label, data, folder in (
            ("CIFAR-10", self.cifar, None),
            ("photographs", self.work / "many-store", self.work / "many"),
        ):
            theirs, ours = loaders.compare(data, folder, seconds=3)
            yield (
                f"Loading {label}, 100,000",
                1e5 / ours,
                "torchvision's `DataLoader`",
                1e5 / theirs,
            )

    def steps(self) -> Iterator[Row]:
        """A ratio of 1 means that a method costs its passes and no more."""
        on_gpu = torch.cuda.is_available()
        for recipe, batch in (
            ("cifar10-ncat", 16),
            ("cifar10-wrn-ncat", 4),
            ("imagenet100-ncat", 4),
        ):
            settings = [f"train.batch_size={64 if on_gpu else batch}", "model.weights=unread"]
            settings += ["method.steps=10" if on_gpu else "method.steps=2", "method.l1_steps=null"]
            _, plain = make_learner(recipe, *settings, "method.name=plain")
            each = seconds(plain, 3) / 3
            for name in list(METHODS)[1:]:
                own = [*settings, f"method.name={name}"]
                passes = load_recipe(recipe, own).method.cost.passes
                taken = seconds(make_learner(recipe, *own)[1], 2)
                yield (
                    f"`{name}` step, `{recipe}`",
                    taken,
                    f"{passes:g} passes of a plain step",
                    passes * each,
                )

    def saving(self) -> Iterator[Row]:
        for recipe in ("cifar10-small", "cifar10-wrn-ncat"):
            learner, _ = make_learner(recipe)
            state, folder, plain = learner.state_dict(), self.work / recipe, self.work / "plain.pt"
            taken = seconds(partial(save_checkpoint, folder, state, Position()), 2)
            yield (
                f"Saving `{recipe}`",
                taken,
                "`torch.save`",
                seconds(partial(torch.save, state, plain), 2),
            )
            taken = seconds(partial(load_checkpoint, folder), 2)
            yield (
                f"Resuming `{recipe}`",
                taken,
                "`torch.load`",
                seconds(partial(torch.load, plain), 2),
            )

    def evaluation(self) -> Iterator[Row]:
        """A ratio of 1 means that all the time goes into the network."""
        world, dataset = World.from_environment(), open_dataset(self.cifar)
        model = load_model(self.run).to(world.device)
        images, labels = held_out_images(dataset, "test", range(125), world.device)
        with evaluating(model, world.device):
            each = seconds(lambda: input_gradient(model, images, losses_for(labels)), 5) / 250
        threats = make_threats(load_recipe("cifar10-small").radii)
        taken = seconds(lambda: validate(model, dataset, 1000, threats, world, StopRequest()))
        yield "Validation, 1,000 images", taken, "60 passes an image", 60_000 * each
        for suite, count in (("fast", 50), ("fast", 500), ("apgd", 25), ("standard", 4)):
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
        seconds(
            call(
                "evaluate",
                self.run,
                "--suite=fast",
                "--images=250",
                "--curve-images=0",
                "--out",
                one.path,
            )
        )
        chunk = one.read_chunk(one.plan(), 0)
        seconds(call("report", one.path, "--out", one.path / "report"))
        for count in (1000, 50_000):
            folder = EvaluationFolder(self.work / str(count))
            plan = one.plan().model_copy(update={"images": count})
            folder.adopt(plan)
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


PARTS = ("start_up", "prepare", "steps", "saving", "evaluation", "reporting", "submit")


def main(
    cifar: Path,
    photographs: Path,
    only: Annotated[list[str] | None, typer.Option(help=", ".join(PARTS))] = None,
) -> None:
    tune_process(World.from_environment().device)
    print("| What | Seconds | Baseline | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as work:
        interfaces = Interfaces(cifar, photographs, Path(work))
        for part in only or PARTS:
            for what, taken, baseline, theirs in getattr(interfaces, part)():
                print(f"| {what} | {taken:.3g} | {baseline} | {taken / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
