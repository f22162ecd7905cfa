"""How fast a recipe runs on this hardware, and how long its run and evaluation would take."""

import math
import resource
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from pipeline.artifacts.files import Record
from pipeline.attacks.gradient import input_gradient, losses_for
from pipeline.config.evaluation import default_chunk_size
from pipeline.config.recipe import Recipe
from pipeline.config.scaling import fit_to_images, fit_to_ranks
from pipeline.data.dataset import Dataset
from pipeline.evaluation.metered import evaluating
from pipeline.methods.base import Batch
from pipeline.models.classifier import Classifier
from pipeline.runtime.precision import DTYPES, choose_precision
from pipeline.runtime.tuning import tune_process
from pipeline.runtime.world import World
from pipeline.training.loader import TrainingLoader
from pipeline.training.start import first_model
from pipeline.training.step import TrainingStep

# For each image under three threats, as measured on cifar10-small. A more robust model takes more.
PASSES = {"fast": 111, "apgd": 2914, "standard": 14_003}
_VALIDATION_PASSES = 60


class Bench(Record):
    device: str
    ranks: int
    precision: str
    batch_size: int
    images_per_second: float
    flops: float  # a second, on each rank
    matrix_peak: float
    peak_memory: int  # in bytes: the GPU's, or else this process's
    loader_images_per_second: float
    training_seconds: float  # with validation
    validation_seconds: float
    evaluation_seconds: dict[str, float]  # of the whole test set, by suite


def bench(requested: Recipe, dataset: Dataset, world: World, seconds: float) -> Bench:
    """Real steps from the middle of the run, on one batch. Every rank calls this."""
    description, device = dataset.description, world.device
    recipe = fit_to_ranks(fit_to_images(requested, description.image_shape), world.size)
    feed, precision = (
        TrainingLoader(dataset, recipe, world),
        choose_precision(recipe.train.precision, world),
    )
    tune_process(device)
    model = first_model(recipe, description, with_weights=False)
    learner = TrainingStep(model, recipe, feed.total_steps, world, precision)
    rate = partial(calls_per_second, world=world)

    with closing(feed.steps(range(10**12))) as steps:
        _, slots = next(steps)
        loading = rate(lambda: next(steps), seconds / 4)
    middle, turns = feed.total_steps // 2, range(len(recipe.method.threats))

    def every_threat() -> None:
        for turn in turns:
            learner.step(middle + turn * recipe.method.period, slots)

    stepping = rate(every_threat, seconds) * len(turns)
    memory = _peak_memory(device)
    passes = _evaluation_rate(learner, slots[min(slots)], world, seconds / 4)

    batch, interval = recipe.train.batch_size, recipe.train.validate_every * feed.steps_per_epoch
    validated = -(-feed.total_steps // interval) * feed.validation_images
    validation_seconds = validated * _VALIDATION_PASSES / passes
    return Bench(
        device=torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"CPU, {torch.get_num_threads()} thread(s)",
        ranks=world.size,
        precision=precision,
        batch_size=batch,
        images_per_second=stepping * batch,
        flops=stepping * batch / world.size * recipe.method.cost.passes * _forward_flops(model),
        matrix_peak=matrix_peak(DTYPES[precision], world, seconds / 8),
        peak_memory=memory,
        loader_images_per_second=loading * batch,
        training_seconds=feed.total_steps / min(stepping, loading) + validation_seconds,
        validation_seconds=validation_seconds,
        evaluation_seconds={
            suite: description.sizes["test"] * count / passes for suite, count in PASSES.items()
        },
    )


def calls_per_second(work: Callable[[], object], seconds: float, world: World) -> float:
    """After a call to warm up. The ranks make the same number of calls."""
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
    """For one image, with direct convolutions."""
    image = torch.zeros(1, *model.blueprint.image_shape, device=model.mean.device)
    with evaluating(model, image.device), FlopCounterMode(display=False) as counter:
        model(image)
    return counter.get_total_flops()


def _evaluation_rate(learner: TrainingStep, slot: Batch, world: World, seconds: float) -> float:
    """All the ranks' float32 passes a second."""
    count = default_chunk_size(slot.images.shape[1:]) if world.device.type == "cuda" else 32
    rows = torch.arange(count, device=world.device) % len(slot.images)
    images, losses = slot.images[rows], losses_for(slot.labels[rows])
    with evaluating(learner.ema.model, world.device) as model:
        rate = calls_per_second(lambda: input_gradient(model, images, losses), seconds, world)
    return 2 * count * rate * world.size


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
