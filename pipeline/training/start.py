"""Starting or resuming a run. Every check comes before the first write."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.files import remove_partial_files
from pipeline.artifacts.locks import locked
from pipeline.artifacts.positions import Position, has_checkpoint, newest_step
from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.seen import SEEN_FILE, SeenImages
from pipeline.artifacts.tensors import tensor_digest
from pipeline.config.recipe import Recipe
from pipeline.config.values import format_radius
from pipeline.data.opening import open_dataset
from pipeline.data.seen import record_seen, seen_by
from pipeline.errors import InputError
from pipeline.models.permissions import remember
from pipeline.models.weights import check_same_network, is_foreign, read_any_state
from pipeline.runtime.logs import logging_to
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World
from pipeline.training.loader import TrainingLoader
from pipeline.training.monitor import Monitor
from pipeline.training.plan import TrainingPlan, plan_training
from pipeline.training.state import load_step_state
from pipeline.training.step import TrainingStep
from pipeline.training.trainer import Trainer
from pipeline.training.trial import Trial

log = logging.getLogger(__name__)


def train(requested: Recipe, data: Path, out: Path, world: World, stop: StopRequest) -> None:
    """Train to the end, or raise `Stopped` with a checkpoint saved. Every rank calls this."""
    run = RunFolder(out)
    plan = world.on_all(lambda: plan_training(requested, open_dataset(data), world.size, run))
    world.on_main(lambda: run.check_nothing_is_lost(newest_step(run.checkpoints)))
    precision = choose_precision(plan.recipe.train.precision, world)
    first_batch = TrainingLoader(plan, world).first_batch()
    tune_process(world.device)
    model = plan.first_model(with_weights=not has_checkpoint(run.checkpoints))
    check_same_network(model, run)
    if world.size > 1 and len(set(world.gather(tensor_digest(model.state_dict())))) > 1:
        # A user's network may draw its first weights from a generator that the seed does not reach.
        model.load_state_dict(world.on_main(model.state_dict))
    step = TrainingStep(model, plan, world, precision)

    with ExitStack() as held:
        world.gather(None)  # No rank may still be reading the folder when rank 0 begins to write.
        world.on_main(lambda: _take_folder(run, plan, data, world, held))
        position = _resume(run, step, world)
        forms = world.on_main(lambda: run.record().step_forms)
        trial = Trial(step, plan, first_batch, world, precision)
        choice = trial.choose(plan.total_steps - position.step, forms)
        step.use(choice.form)
        world.on_main(lambda: run.begin(position, plan.total_steps, forms))
        monitor = None
        if world.is_main:
            _announce(plan, world, precision)
            log.info(f"The step runs {choice.form}: {choice.reason}.")
            monitor = held.enter_context(closing(Monitor(run, plan.recipe, position)))
        Trainer(run, plan, step, position, monitor, world, stop).train()


def smaller_micro_batches(recipe: Recipe) -> str:
    """The way out of a lack of memory."""
    return (
        f"Start anew in another --out with train.micro_batch below "
        f"{recipe.train.micro_batch_size}; "
        "train.batch_size can stay as it is."
    )


def _take_folder(
    run: RunFolder, plan: TrainingPlan, data: Path, world: World, held: ExitStack
) -> None:
    run.path.mkdir(parents=True, exist_ok=True)
    held.enter_context(locked(run.path))
    record = plan.record(str(data.resolve()))
    if run.exists():  # A job that held the lock until now may have started a run here.
        run.recipe_to_resume(plan.requested, record.fingerprints, world.size)
    run.save(record)
    remember(plan.recipe.model.name, plan.recipe.model.args)
    for name in plan.recipe.threats:
        remember(name)
    remove_partial_files(run.path)
    remove_partial_files(run.checkpoints)
    held.enter_context(logging_to(run.path / "train.log"))
    if not (run.path / SEEN_FILE).exists():
        record_seen(run, plan.dataset, plan.extra, _seen_before(plan.recipe.model.weights))


def _seen_before(weights: str | None) -> SeenImages | None:
    """The images that a fine-tuned run's first weights had seen, if they are ours."""
    header = read_any_state(Path(weights))[1] if weights and not is_foreign(Path(weights)) else None
    return seen_by(Path(weights), header.seen) if weights and header else None


def _resume(run: RunFolder, step: TrainingStep, world: World) -> Position:
    """Load the newest whole checkpoint, if there is one."""
    state, position = load_checkpoint(run.checkpoints) or (None, Position())
    if len(set(world.gather(position.step))) > 1:
        raise InputError(f"The ranks see different checkpoints in {run.path}. Use a shared folder.")
    run.check_nothing_is_lost(position.step)
    if state is not None:
        load_step_state(step, state, world)
    return position


def _announce(plan: TrainingPlan, world: World, precision: str) -> None:
    recipe, train = plan.recipe, plan.recipe.train
    for remark in plan.remarks():
        log.warning(remark)
    log.info(
        f"Training {recipe.model.name} with {recipe.method.name} in {precision} on {world.size} "
        f"{world.device.type} rank(s). Each step has {train.micro_batches} micro-batch(es) of "
        f"{train.micro_batch_size} images."
    )
    radii = ", ".join(f"{name} {format_radius(radius)}" for name, radius in recipe.radii.items())
    log.info(f"Radii: {radii}.")
