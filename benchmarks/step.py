"""Our step beside the published one: `python -m benchmarks.step [RECIPE] [KEY=VALUE]...`"""

import functools
import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import median
from typing import Annotated

import torch
import typer

from benchmarks.published_step import PublishedStep
from pipeline.cli.options import Overrides
from pipeline.data.dataset import Pixels, to_unit_range
from pipeline.data.sources.noise import Noise
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.graphs import WARM_UP_RUNS
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World
from pipeline.training.loader import TrainingLoader
from pipeline.training.plan import TrainingPlan, plan_training
from pipeline.training.step import TrainingStep
from pipeline.training.trial import Trial

# Whether it is the published step, then the recipe's name and its overrides.
Contender = tuple[bool, *tuple[str, ...]]


def plan_on_noise(world: World, name: str, *overrides: str) -> tuple[TrainingPlan, Pixels]:
    """The recipe's plan for random pixels, and one batch of them."""
    recipe = load_recipe(name, overrides)
    plan = plan_training(recipe, Noise(recipe.data.made_for), world.size)
    return plan, TrainingLoader(plan, world).first_batch()


def make_step(plan: TrainingPlan, batch: Pixels, world: World) -> TrainingStep:
    """The step in the form that `train` would choose."""
    tune_process(world.device)
    precision = choose_precision(plan.recipe.train.precision, world)
    step = TrainingStep(plan.first_model(with_weights=False), plan, world, precision)
    step.use(Trial(step, plan, batch, world, precision).choose(plan.total_steps, {}).form)
    return step


@functools.cache
def _warmed_up(is_published: bool, *recipe: str) -> tuple[Callable[[int], object], int]:
    """What takes a step in the middle of the run, where the radius and λ are not zero."""
    world = World.from_environment()
    plan, batch = plan_on_noise(world, *recipe)
    if is_published:
        torch.backends.cudnn.benchmark = True
        published = PublishedStep(plan.first_model().to(world.device), plan.recipe)
        step = functools.partial(published, images=to_unit_range(batch[0]), labels=batch[1])
    else:
        step = functools.partial(make_step(plan, batch, world), batch=batch)
    middle = plan.total_steps // 2
    for number in range(6 * (WARM_UP_RUNS + 1) if world.device.type == "cuda" else 1):
        step(middle + number)
    return lambda number: step(middle + number), plan.recipe.train.batch_size


def images_per_second(steps: int, *contender: bool | str) -> float:
    take_step, batch_size = _warmed_up(*contender)
    device = World.from_environment().device
    # On one thread, CPU time is what an idle machine would show, whatever else is running.
    is_one_thread = device.type == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if is_one_thread else time.perf_counter
    torch.get_device_module(device).synchronize()
    started = clock()
    for number in range(steps):
        take_step(number)
    torch.get_device_module(device).synchronize()
    return steps * batch_size / (clock() - started)


def race(contenders: Mapping[str, Contender], rounds: int, steps: int) -> dict[str, float]:
    """Each one's median speed. They take turns, so that all of them meet the same machine.

    Each has a process of its own, as our step changes settings of the whole process.
    """
    spawn = multiprocessing.get_context("spawn")
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    with ExitStack() as held:
        processes = [held.enter_context(ProcessPoolExecutor(1, spawn)) for _ in contenders]
        for _ in range(rounds):
            for (name, contender), process in zip(contenders.items(), processes, strict=True):
                speeds[name].append(process.submit(images_per_second, steps, *contender).result())
    return {name: median(timed) for name, timed in speeds.items()}


def main(
    name: Annotated[str, typer.Argument()] = "cifar10-ncat",
    overrides: Overrides = None,
    rounds: int = 3,
    steps: Annotated[int, typer.Option(help="Steps in a round; even, to time both threats.")] = 2,
) -> None:
    recipe = (name, *(overrides or []))
    speeds = race({"published": (True, *recipe), "ours": (False, *recipe)}, rounds, steps)
    print(f"The published step, in fp32: {speeds['published']:,.1f} images/s")
    print(f"Ours: {speeds['ours']:,.1f} images/s, {speeds['ours'] / speeds['published']:.2f}×")


if __name__ == "__main__":
    typer.run(main)
