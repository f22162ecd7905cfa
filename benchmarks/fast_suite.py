"""The time that `fast` takes on ResNet-18 and 10,000 images, with no data set at hand.

The images are scikit-learn's digits, shifted at random, and the model is trained on them for a few
seconds. How many passes an image needs depends on the model, so their rate is printed too.
"""

import time

import torch
import typer

from pipeline import evaluate
from pipeline.data.dataset import Labelled, MemoryDataset
from pipeline.data.loading.augment import augment
from pipeline.data.sources.digits import read_digits
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.randomness import Randomness
from pipeline.runtime.world import World
from pipeline.training.loader import TrainingLoader
from pipeline.training.plan import plan_training
from pipeline.training.step import TrainingStep


def main(tiny: bool = False) -> None:
    digits, world = read_digits(), World.from_environment()
    splits = {
        split: Labelled(part.images.repeat(2, 1).repeat(2, 2), part.labels)
        for split, part in digits.splits.items()
    }
    dataset = MemoryDataset("digits", digits.description.classes, splits)
    settings = ["model.name=small", "train.steps=20"] if tiny else ["train.steps=400"]
    recipe = load_recipe("cifar10-ncat", [*settings, "data.flip=false"])
    plan = plan_training(recipe, dataset, world.size)
    step = TrainingStep(plan.first_model(False), plan, world, choose_precision("auto", world))
    for number, batch in TrainingLoader(plan, world).batches(range(plan.total_steps)):
        step(number, batch)

    pixels, labels = dataset.held_out("test", range(300))
    rows = torch.arange(20 if tiny else 10_000) % len(labels)
    images, started = augment(pixels[rows], 4, False, Randomness(0)), time.perf_counter()
    found = evaluate(step.ema.model, images, labels[rows], suite="fast")
    taken, passes = time.perf_counter() - started, found.passes.forward + found.passes.backward
    print(f"{len(rows):,} images in {taken:.1f} s; {found.union:.1%} survive all three threats.")
    print(f"{passes / len(rows):.0f} passes an image, at {passes / taken:,.0f} a second.")


if __name__ == "__main__":
    typer.run(main)
