"""Starting or resuming a run. Every check comes before the first write."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

from pipeline.artifacts.checkpoints import Position, has_checkpoint, load_checkpoint
from pipeline.artifacts.files import check_folder, locked, remove_partial_files
from pipeline.artifacts.runs import RUN_FILE, RunFolder, RunRecord
from pipeline.config.catalog import WITH_NUCLEAR_NORM
from pipeline.config.radii import check_radii_fit
from pipeline.config.recipe import Recipe
from pipeline.config.scaling import fit_to_images
from pipeline.config.values import format_radius
from pipeline.data.dataset import Dataset, Description
from pipeline.data.opening import open_dataset
from pipeline.errors import InputError
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.models.factories import remember
from pipeline.models.initial import check_trainable, load_initial_weights
from pipeline.runtime.logs import logging_to
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World
from pipeline.training.keeper import Keeper
from pipeline.training.loader import TrainingLoader
from pipeline.training.loop import Loop
from pipeline.training.monitor import Monitor
from pipeline.training.step import TrainingStep

log = logging.getLogger(__name__)


def check_run(requested: Recipe, dataset: Dataset, run: RunFolder, ranks: int) -> RunRecord:
    """The run as it would be here on so many ranks, if it can be. Nothing is written."""
    check_folder(run.path, RUN_FILE, "a run")
    description = dataset.description
    requested = fit_to_images(requested, description.image_shape)
    check_radii_fit(requested.radii, description.image_shape)
    extra = TrainingLoader(dataset, requested, World()).extra
    fingerprints = description.fingerprint, extra.fingerprint if extra else None
    recipe = run.settle_recipe(requested, fingerprints, ranks)
    if recipe.train.batch_size != requested.train.batch_size:
        TrainingLoader(dataset, recipe, World())  # The batch may have outgrown the data.
    return RunRecord(
        requested=requested,
        recipe=recipe,
        data_path="",
        data_name=description.name,
        data_fingerprint=fingerprints[0],
        extra_fingerprint=fingerprints[1],
    )


def first_model(recipe: Recipe, description: Description, with_weights: bool) -> Classifier:
    """A run that resumes has no use for the weights that it started from, which may be gone."""
    blueprint = Blueprint(
        model=recipe.model, classes=len(description.classes), image_shape=description.image_shape
    )
    model = Classifier(blueprint, recipe.seed)
    check_trainable(model)
    if with_weights:
        load_initial_weights(model)
    return model


def train(requested: Recipe, data: Path, out: Path, world: World, stop: StopRequest) -> None:
    """Train to the end, or raise `Stopped` with a checkpoint saved. Every rank calls this."""
    run, dataset = RunFolder(out), open_dataset(data)
    recipe = world.on_main(lambda: check_run(requested, dataset, run, world.size)).recipe
    precision = choose_precision(recipe.train.precision, world)
    feed = TrainingLoader(dataset, recipe, world)
    feed.check_readable()
    tune_process(world.device)
    model = first_model(recipe, dataset.description, not has_checkpoint(run.checkpoints))
    learner = TrainingStep(model, recipe, feed.total_steps, world, precision)

    with ExitStack() as held:

        def take_folder() -> None:
            out.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(out))
            # Again, as a job that held the lock until now may have started a run here.
            record = check_run(requested, dataset, run, world.size)
            run.save(record.model_copy(update={"data_path": str(data.resolve())}))
            remember(recipe.model.name)
            remove_partial_files(out)
            remove_partial_files(run.checkpoints)
            held.enter_context(logging_to(out / "train.log"))

        world.on_main(take_folder)
        state, position = load_checkpoint(run.checkpoints) or (None, Position())
        if len(set(world.gather(position.step))) > 1:
            raise InputError(f"The ranks see different checkpoints in {out}. Use a shared folder.")
        if state is not None:
            learner.load_state_dict(state)
            del state
        monitor = None
        if world.is_main:
            note_growth(requested, recipe)
            _announce(recipe, world, precision)
            if learner.compile_mode != "false":
                log.info("The first steps compile, which takes a minute or more.")
            monitor = Monitor(run, recipe, position.step, position.validated_step)
            held.enter_context(closing(monitor))
        keeper = Keeper(run, recipe, feed, learner, position, monitor, world)
        Loop(recipe, feed, learner, keeper, world, stop).run()


def smaller_slots(recipe: Recipe) -> str:
    """The way out of a lack of memory."""
    return (
        f"Start anew in another --out with train.micro_batch below {recipe.train.slot_size}; "
        "train.batch_size can stay as it is."
    )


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
    if train.slot_size < recipe.method.group_size and recipe.method.name in WITH_NUCLEAR_NORM:
        log.warning(
            f"Slots of {train.slot_size} images are smaller than method.group_size="
            f"{recipe.method.group_size}, so each is one group. That makes λ stronger."
        )
    log.info(
        f"Training {recipe.model.name} with {recipe.method.name} in {precision} on {world.size} "
        f"{world.device.type} rank(s), {train.slots} slot(s) of {train.slot_size} images a step."
    )
    radii = ", ".join(f"{norm} {format_radius(radius)}" for norm, radius in recipe.radii.items())
    log.info(f"Radii: {radii}.")
