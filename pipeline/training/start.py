"""Starting or resuming a run. Every check comes before the first write."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

from pipeline.artifacts.checkpoints import Position, load_checkpoint
from pipeline.artifacts.files import check_folder, locked, remove_partial_files
from pipeline.artifacts.runs import RUN_FILE, RunFolder, RunRecord
from pipeline.config.recipe import Recipe
from pipeline.config.values import check_radii_fit
from pipeline.data.dataset import Dataset
from pipeline.data.opening import open_dataset
from pipeline.errors import InputError
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.runtime.logs import logging_to
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.tuning import tune_for_training
from pipeline.runtime.world import World
from pipeline.training.feed import Feed
from pipeline.training.learner import Learner
from pipeline.training.loop import Loop
from pipeline.training.monitor import Monitor

log = logging.getLogger(__name__)


def check_run(requested: Recipe, dataset: Dataset, run: RunFolder, ranks: int) -> Recipe:
    """The recipe as it would run here on so many ranks, if it can. Nothing is written."""
    check_folder(run.path, RUN_FILE, "a run")
    check_radii_fit(requested.threats, dataset.description.image_shape)
    recipe = run.settle_recipe(requested, dataset.description.fingerprint, ranks)
    Feed(dataset, recipe, World())  # Refuses counts of images that the data cannot give.
    return recipe


def train(requested: Recipe, data: Path, out: Path, world: World, stop: StopRequest) -> None:
    """Train to the end, or raise `Stopped` with a checkpoint saved. Every rank calls this."""
    run, dataset = RunFolder(out), open_dataset(data)
    description = dataset.description
    recipe = world.on_main(lambda: check_run(requested, dataset, run, world.size))
    precision = choose_precision(recipe.train.precision, world)
    feed = Feed(dataset, recipe, world)
    feed.check_readable()

    with ExitStack() as held:

        def take_folder() -> None:
            out.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(out))
            # Again, as a job that held the lock until now may have started a run here.
            check_run(requested, dataset, run, world.size)
            record = RunRecord(
                requested=requested,
                recipe=recipe,
                data_path=str(data.resolve()),
                data_name=description.name,
                data_fingerprint=description.fingerprint,
            )
            run.save(record)
            remove_partial_files(out)
            remove_partial_files(run.checkpoints)
            held.enter_context(logging_to(out / "train.log"))

        world.on_main(take_folder)
        state, position = load_checkpoint(run.checkpoints) or (None, Position())
        if len(set(world.gather(position.step))) > 1:
            raise InputError(f"The ranks see different checkpoints in {out}. Use a shared folder.")

        tune_for_training(world.device)
        blueprint = Blueprint(
            model=recipe.model,
            classes=len(description.classes),
            image_shape=description.image_shape,
        )
        model = Classifier(blueprint, recipe.seed)
        learner = Learner(model, recipe, feed.total_steps, world, precision)
        if state is not None:
            learner.load_state_dict(state)
            del state
        monitor = None
        if world.is_main:
            note_growth(requested, recipe)
            _announce(recipe, world, precision)
            monitor = Monitor(run, recipe, position.step, position.validated_step)
            held.enter_context(closing(monitor))
        Loop(run, recipe, feed, learner, position, monitor, world, stop).run()


def note_growth(requested: Recipe, recipe: Recipe) -> None:
    asked, train = requested.train, recipe.train
    if train.batch_size != asked.batch_size:
        log.warning(
            f"The batch is {train.batch_size}, not {asked.batch_size}, so that the ranks had whole "
            f"slots at the start. The learning rate follows the square root of the growth: "
            f"{train.learning_rate:.4g}, not {asked.learning_rate:g}."
        )


def _announce(recipe: Recipe, world: World, precision: str) -> None:
    train = recipe.train
    if train.slot_size < recipe.method.group_size:
        log.warning(
            f"Slots of {train.slot_size} images are smaller than method.group_size="
            f"{recipe.method.group_size}, so each is one group. That makes λ stronger."
        )
    log.info(
        f"Training {recipe.model.name} with {recipe.method.name} in {precision} on {world.size} "
        f"{world.device.type} rank(s), {train.slots} slot(s) of {train.slot_size} images a step."
    )
