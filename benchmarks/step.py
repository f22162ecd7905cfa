"""Our step beside the published one: `python -m benchmarks.step [RECIPE] [KEY=VALUE]...`"""

import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Annotated

import torch
import typer

from benchmarks.published_step import PublishedStep
from pipeline.cli.options import Overrides
from pipeline.methods.base import Batch
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.randomness import Randomness
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World
from pipeline.training.step import TrainingStep

# Steps are taken half way through a run of this length, where the radius and λ are not zero.
TOTAL_STEPS = 100_000


@functools.cache
def make_step(contender: str, name: str, *overrides: str) -> Callable[[int], object]:
    recipe, world = load_recipe(name, ["train.compile=false", *overrides]), World.from_environment()
    blueprint = Blueprint(model=recipe.model, classes=10, image_shape=(3, 32, 32))
    images = torch.rand(recipe.train.batch_size, *blueprint.image_shape, device=world.device)
    labels = torch.randint(blueprint.classes, (len(images),), device=world.device)
    if contender == "published":
        torch.backends.cudnn.benchmark = True
        published = PublishedStep(Classifier(blueprint).to(world.device), recipe)
        return lambda step: published(step, images, labels)
    tune_process(world.device)
    precision = choose_precision(recipe.train.precision, world)
    learner = TrainingStep(Classifier(blueprint), recipe, TOTAL_STEPS, world, precision)
    return lambda step: learner.step(step, {0: Batch(images, labels, Randomness(step))})


def seconds_for(steps: int, *which: str) -> float:
    take_step, started = make_step(*which), time.perf_counter()
    for step in range(steps):
        take_step(TOTAL_STEPS // 2 + step)
    torch.get_device_module(World.from_environment().device).synchronize()
    return time.perf_counter() - started


def main(
    name: Annotated[str, typer.Argument()] = "cifar10-ncat",
    overrides: Overrides = None,
    rounds: int = 5,
    steps: Annotated[int, typer.Option(help="Steps in a round; even, to time both threats.")] = 2,
) -> None:
    recipe, world = load_recipe(name, overrides or []), World.from_environment()
    size = recipe.train.slot_size
    settings = [name, *(overrides or []), f"train.batch_size={size}"]

    # A process each, as ours changes settings of the whole process. They take turns, so that both
    # meet the same machine. The first round warms up.
    speeds: dict[str, list[float]] = {"published": [], "ours": []}
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
        for _ in range(rounds + 1):
            for contender, process in zip(speeds, (first, second), strict=True):
                seconds = process.submit(seconds_for, steps, contender, *settings).result()
                speeds[contender].append(steps * size / seconds)

    precision, threads = choose_precision(recipe.train.precision, world), torch.get_num_threads()
    print(f"{recipe.model.name}, batch {size}, {world.device}, {threads} thread(s)")
    published, ours = (statistics.median(timed[1:]) for timed in speeds.values())
    print(f"published, fp32 {published:8.1f} images/s")
    print(f"ours, {precision}      {ours:8.1f} images/s: {ours / published:.2f}×")


if __name__ == "__main__":
    typer.run(main)
