"""How fast a recipe runs on this hardware, and how long its run and evaluation would take."""

import math
import resource
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from pipeline.artifacts.files import Record
from pipeline.attacks.gradient import input_gradient, losses_for
from pipeline.attacks.suites import SUITES, SuiteCost
from pipeline.config.evaluation import default_batch_size
from pipeline.config.recipe import Recipe
from pipeline.data.dataset import Dataset, Pixels, to_unit_range
from pipeline.evaluation.metered import evaluating
from pipeline.models.classifier import Classifier
from pipeline.runtime.graphs import WARM_UP_RUNS
from pipeline.runtime.precision import DTYPES, choose_precision
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World
from pipeline.training.loader import TrainingLoader
from pipeline.training.plan import TrainingPlan, plan_training
from pipeline.training.step import TrainingStep
from pipeline.training.trial import Trial

# As measured on cifar10-small. Validation attacks two batches of images at a time.
_VALIDATION_COST, _VALIDATION_BATCHES = SuiteCost(passes=60, calls=650), 2


class Bench(Record):
    device: str
    ranks: int
    precision: str
    step_form: str  # how the step runs, and why
    batch_size: int
    images_per_second: float
    flops: float | None  # each second on each rank, if the method declares its cost
    matrix_peak: float
    peak_memory: int  # in bytes: the GPU's, or else this process's
    loader_images_per_second: float
    training_seconds: float  # with validation
    validation_seconds: float
    evaluation_seconds: dict[str, float]  # of the whole test set, by suite


@dataclass(frozen=True)
class AttackSpeed:
    """An attack's batches empty as images break, so each call has a cost besides its images'.

    On a GPU that cost is most of the time, as a small batch takes almost as long as a full one.
    """

    seconds_per_pass: float
    seconds_per_call: float
    batch_size: int
    ranks: int

    def seconds(self, cost: SuiteCost, images: int, batches_per_chunk: int) -> float:
        chunks = math.ceil(images / (batches_per_chunk * self.batch_size))
        passes, calls = images * cost.passes, chunks * cost.calls
        total = passes * self.seconds_per_pass + calls * self.seconds_per_call
        return total / max(1, min(self.ranks, chunks))


def bench(requested: Recipe, dataset: Dataset, world: World, seconds: float) -> Bench:
    """Time real steps from the middle of the run, on one batch. Every rank calls this."""
    plan, device = plan_training(requested, dataset, world.size), world.device
    train, loader = plan.recipe.train, TrainingLoader(plan, world)
    precision, batch = choose_precision(train.precision, world), loader.first_batch()
    tune_process(device)
    step = TrainingStep(plan.first_model(with_weights=False), plan, world, precision)
    choice = Trial(step, plan, batch, world, precision).choose(plan.total_steps, {})
    step.use(choice.form)

    with closing(loader.batches(range(10**12))) as batches:
        loading = calls_per_second(lambda: next(batches), seconds / 4, world)
    stepping = steps_per_second(step, plan, batch, world, seconds)
    memory, cost = _peak_memory(device), step.method.cost()
    attacking = _attack_speed(step.ema.model, batch, world, seconds / 8)

    validations = math.ceil(plan.total_steps / (train.validate_every * plan.steps_per_epoch))
    validating = attacking.seconds(_VALIDATION_COST, plan.validation_images, _VALIDATION_BATCHES)
    validation_seconds = validations * validating
    images_per_second, test_images = stepping * train.batch_size, dataset.description.sizes["test"]
    return Bench(
        device=_name_of(device),
        ranks=world.size,
        precision=precision,
        step_form=f"{step.form}: {choice.reason}",
        batch_size=train.batch_size,
        images_per_second=images_per_second,
        flops=cost and images_per_second / world.size * cost.passes * _forward_flops(step.model),
        matrix_peak=matrix_peak(DTYPES[precision], world, seconds / 8),
        peak_memory=memory,
        loader_images_per_second=loading * train.batch_size,
        training_seconds=plan.total_steps / min(stepping, loading) + validation_seconds,
        validation_seconds=validation_seconds,
        evaluation_seconds={
            name: attacking.seconds(suite.cost, test_images, suite.batches_per_chunk)
            for name, suite in SUITES.built_in.items()
            if suite.cost
        },
    )


def steps_per_second(
    step: TrainingStep, plan: TrainingPlan, batch: Pixels, world: World, seconds: float
) -> float:
    """In the middle of the run, with a turn for each threat. Capturing is not timed."""
    settings = step.method.settings
    turns = [
        plan.total_steps // 2 + turn * settings.period for turn in range(len(settings.threats))
    ]

    def take_turns() -> None:
        for number in turns:
            step(number, batch)

    for _ in range(WARM_UP_RUNS if step.form.captured else 0):
        take_turns()
    return len(turns) * calls_per_second(take_turns, seconds, world)


def calls_per_second(work: Callable[[], object], seconds: float, world: World) -> float:
    """One call warms up and is not timed. All ranks make the same number of calls."""
    synchronize = torch.get_device_module(world.device).synchronize
    work()
    calls = 1
    while True:
        synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            work()
        synchronize()
        taken = max(world.gather(time.perf_counter() - started))
        if taken >= seconds / 2:
            return calls / taken
        calls = min(100 * calls, math.ceil(calls * seconds / taken))


def matrix_peak(dtype: torch.dtype, world: World, seconds: float) -> float:
    """Operations a second in a large matrix product, in the layout of a dense layer."""
    side = 8192 if world.device.type == "cuda" else 2048
    first, second = torch.randn(2, side, side, device=world.device, dtype=dtype)
    return 2 * side**3 * calls_per_second(lambda: first @ second.T, seconds, world)


def _forward_flops(model: Classifier) -> int:
    """The operations in one image's forward pass, counted as for direct convolutions."""
    image = torch.zeros(1, *model.blueprint.image_shape, device=model.mean.device)
    with evaluating(model, image.device), FlopCounterMode(display=False) as counter:
        model(image)
    return counter.get_total_flops()


def _attack_speed(model: Classifier, batch: Pixels, world: World, seconds: float) -> AttackSpeed:
    """From the time of a float32 gradient for one image, and for a full batch."""
    batch_size = default_batch_size(model.blueprint.image_shape)

    def seconds_for(count: int) -> float:
        rows = torch.arange(count, device=world.device) % len(batch[0])
        images, losses = to_unit_range(batch[0][rows]), losses_for(batch[1][rows])
        with evaluating(model, world.device) as metered:

            def attack_step() -> None:
                # An attack waits for each result, to see which images are left.
                input_gradient(metered, images, losses)[1].sum().item()

            return 1 / calls_per_second(attack_step, seconds, world)

    full = batch_size if world.device.type == "cuda" else 32  # A CPU gains nothing from more.
    # Each gradient is two calls: one forward and one backward.
    return AttackSpeed(seconds_for(full) / full / 2, seconds_for(1) / 2, batch_size, world.size)


def _name_of(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.get_num_threads()} thread(s)"


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
