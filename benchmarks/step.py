"""Our step beside the published one: `python -m benchmarks.step [RECIPE] [KEY=VALUE]...`"""

import statistics
import time
from collections.abc import Callable
from typing import Annotated

import torch
import typer

from benchmarks.published_step import PublishedStep
from pipeline.cli.options import Overrides
from pipeline.config.loading import load_recipe
from pipeline.methods.base import Batch
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.randomness import Randomness
from pipeline.runtime.world import World
from pipeline.training.learner import Learner

# Half way through a run of this length, where the radius and λ are not zero.
TOTAL_STEPS = 100_000


def main(
    name: Annotated[str, typer.Argument()] = "cifar10-ncat",
    overrides: Overrides = None,
    rounds: int = 5,
    steps: Annotated[int, typer.Option(help="Steps in a round; even, to time both threats.")] = 2,
) -> None:
    recipe, world = load_recipe(name, overrides or []), World.from_environment()
    size = recipe.train.slot_size
    recipe = load_recipe(name, [*(overrides or []), f"train.batch_size={size}"])
    torch.backends.cudnn.benchmark = True
    blueprint = Blueprint(model=recipe.model, classes=10, image_shape=(3, 32, 32))
    images = torch.rand(size, *blueprint.image_shape, device=world.device)
    labels = torch.randint(blueprint.classes, (size,), device=world.device)

    precision = choose_precision(recipe.train.precision, world)
    learner = Learner(Classifier(blueprint), recipe, TOTAL_STEPS, world, precision)
    published = PublishedStep(Classifier(blueprint).to(world.device), recipe)
    contenders: dict[str, Callable[[int], object]] = {
        "published, fp32": lambda step: published(step, images, labels),
        f"ours, {precision}": lambda step: learner.step(
            step, {0: Batch(images, labels, Randomness(step))}
        ),
    }

    # The two take turns, so that both meet the same machine. The first round warms up.
    speeds: dict[str, list[float]] = {label: [] for label in contenders}
    for _ in range(rounds + 1):
        for label, take_step in contenders.items():
            started = time.perf_counter()
            for step in range(steps):
                take_step(TOTAL_STEPS // 2 + step)
            torch.get_device_module(world.device).synchronize()
            speeds[label].append(steps * size / (time.perf_counter() - started))

    print(f"{recipe.model.name}, batch {size}, {world.device}, {torch.get_num_threads()} thread(s)")
    baseline = statistics.median(speeds["published, fp32"][1:])
    for label, (_, *timed) in speeds.items():
        speed = statistics.median(timed)
        print(f"{label:<18}{speed:10.1f} images/s {speed / baseline:6.2f}×")


if __name__ == "__main__":
    typer.run(main)
