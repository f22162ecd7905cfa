"""The training step: one update from this rank's micro-batches, and the state that it changes."""

import logging
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import torch
from torch import Tensor

from pipeline.artifacts.tensors import under
from pipeline.data.dataset import Pixels
from pipeline.data.loading.augment import augment, cutmix
from pipeline.errors import InputError
from pipeline.methods import make_method
from pipeline.methods.base import Method
from pipeline.methods.batch import Batch
from pipeline.methods.batch_norm import RunningStatistics
from pipeline.methods.contract import check_hooks
from pipeline.methods.curriculum import Curriculum
from pipeline.models.classifier import Classifier
from pipeline.runtime.graphs import CaptureError, Graphs, first_line
from pipeline.runtime.precision import DTYPES
from pipeline.runtime.randomness import Randomness, seeded
from pipeline.runtime.world import World
from pipeline.training.accumulator import MetricAccumulator
from pipeline.training.ema import EMA
from pipeline.training.forms import EAGER, StepForm
from pipeline.training.inputs import StepInputs
from pipeline.training.loader import micro_batch_randomness, own_micro_batches
from pipeline.training.objective import Measured, Objective
from pipeline.training.plan import TrainingPlan
from pipeline.training.schedule import learning_rate_factor
from pipeline.training.updater import Updater

log = logging.getLogger(__name__)


class TrainingStep:
    """Call it with a step's number and this rank's part of the batch.

    The host only fills `StepInputs`. All else happens on the device, in work that can be captured:
    one piece for each micro-batch, and one for the update. On one rank, the last micro-batch and
    the update are one graph. On several, the ranks sum their gradients between the two.
    """

    def __init__(
        self,
        model: Classifier,
        plan: TrainingPlan,
        world: World,
        precision: str,
        micro_batches: range | None = None,
    ) -> None:
        recipe, device, steps = plan.recipe, world.device, plan.cycle_ends[0]
        self._plan, self._train, self._world = plan, recipe.train, world
        self._micro_batches = micro_batches or own_micro_batches(plan, world)
        self.model = model.to(device).train()
        self.ema = EMA(self.model, recipe.train.ema_horizon * steps)
        self._statistics = RunningStatistics(self.model, device)
        self.method = make_method(recipe.method)
        with seeded(Randomness(recipe.seed).fork("method").key, device):
            self.method.setup(self.model)
        check_hooks(self.method)
        self.curriculum = Curriculum(self.method, recipe.radii, steps, recipe.seed)
        self.metrics = MetricAccumulator(device)
        trained = [each for each in self.model.parameters() if each.requires_grad]
        networks: list[Sequence[Tensor]] = [trained, list(self.method.parameters().values())]
        self.updater = Updater(networks, recipe.train, DTYPES[precision])
        self._objective = Objective(
            self.model, self.method, self._statistics, DTYPES[precision], recipe.train.awp
        )
        size, shape = recipe.train.micro_batch_size, model.blueprint.image_shape
        names = list(self._scalars(0))
        self._inputs = StepInputs(names, len(self._micro_batches), size, shape, device)
        self.updater.follow(list(under("rate", self._inputs.scalars).values()))
        # The last micro-batch's clean and attacked images.
        self.shown = torch.zeros(2, size, *shape, device=device)
        # The loss's terms and the BatchNorm statistics, summed over the micro-batches.
        self._names: list[str] = []
        self._sums = torch.zeros(0, device=device)
        on_gpu = device.type == "cuda"
        self._generator = (
            torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        )
        self.on_failure: Callable[[str], None] = log.warning
        self.use(EAGER)

    def use(self, form: StepForm) -> None:
        """If the form fails later, `on_failure` is told, and the step goes on in a plainer one."""
        self.form = form
        self._objective.set_fused(form.fused)
        self._graphs = Graphs(self._world.device) if form.captured else None

    def __call__(self, step: int, batch: Pixels) -> None:
        seed, numbers, is_alone = self._plan.recipe.seed, self._micro_batches, self._world.size == 1
        draws = [micro_batch_randomness(seed, step, number) for number in numbers]
        self._inputs.write(step, batch, self._scalars(step), draws)
        with_awp = self._train.awp > 0 and step >= self._train.awp_start * self._plan.cycle_ends[0]
        for number, randomness in zip(numbers, draws, strict=True):
            self._generator.manual_seed(randomness.fork("layers").key)  # for dropout
            threat = self.curriculum.threat_name(step, number)
            variant = (threat, with_awp, is_alone and number == numbers[-1])
            self._run(variant, partial(self._micro_batch, *variant))
        if not is_alone:
            wait_for_sums = self._world.start_sum(self._sums)
            self._world.sum(self.updater.gradients.flat)
            wait_for_sums()
            self._generator.manual_seed(micro_batch_randomness(seed, step, -1).key)
            self._run("update", self._update)

    def end_epoch(self, epoch: int) -> None:
        if type(self.method).end_epoch is not Method.end_epoch:
            with torch.no_grad():
                self.method.end_epoch(self.model, epoch)
            if self._graphs:
                self._graphs.forget()

    def learning_rate(self, step: int) -> float:
        return self._scalars(step)["rate/0"]

    def _scalars(self, step: int) -> dict[str, float]:
        factor = learning_rate_factor(self._train, self._plan.cycle_ends, step)
        rates = [peak * factor for peak in self.updater.peak_rates]
        return {
            "radius_fraction": self.curriculum.radius_fraction(step),
            "ema_rate": self.ema.rate(step),
            **{f"rate/{place}": rate for place, rate in enumerate(rates)},
            **{f"method/{name}": value for name, value in self.curriculum.schedule(step).items()},
        }

    def _run(self, variant: Hashable, work: Callable[[], None]) -> None:
        if self._graphs:
            try:
                return self._graphs.run(variant, work)
            except CaptureError as error:
                self.updater.abandon_step()
                self._fall_back(self.form._replace(captured=False), f"Capturing failed ({error})")
        return work()

    def _fall_back(self, form: StepForm, reason: str) -> None:
        self.on_failure(f"{reason}, so the step runs {form}.")
        self.use(form)

    def _micro_batch(self, threat: str, with_awp: bool, then_update: bool) -> None:
        batch, fraction = self._next_batch(), self._inputs.scalars["radius_fraction"]
        measure = partial(
            self._objective,
            batch,
            self.curriculum.adversary(threat, fraction, under("method", self._inputs.scalars)),
            self.updater.gradients.parameters,
            self.updater.loss_scale(),
            1 / self._train.micro_batches,
            with_awp,
        )
        try:
            measured, gradients = measure()
        except Exception as error:
            is_capturing = self.form.captured and torch.cuda.is_current_stream_capturing()
            if not self.form.fused or is_capturing:
                raise
            reason = f"Compiling failed ({first_line(error)})"
            self._fall_back(self.form._replace(fused=False), reason)
            measured, gradients = measure()
        self.updater.gradients.add(gradients)
        self._add(measured)
        torch.stack([batch.images, measured.attacked.float()], out=self.shown)
        if then_update:
            self._update()

    def _next_batch(self) -> Batch:
        data, description = self._plan.recipe.data, self._plan.dataset.description
        pixels, labels, randomness, crops = self._inputs.next_micro_batch()
        padding = 0 if description.photographs else data.crop_padding
        images = augment(pixels, padding, data.flip, crops)
        if data.cutmix:
            classes = len(description.classes)
            images, labels = cutmix(images, labels, classes, data.cutmix, crops.fork("cutmix"))
        return Batch(images, labels, randomness, self._train.label_smoothing)

    def _add(self, measured: Measured) -> None:
        terms = measured.terms
        if not self._names:
            self._names = list(terms)
            self._sums = self._sums.new_zeros(len(terms) + len(measured.statistics))
        if set(terms) != set(self._names):
            raise InputError(
                f"{self._plan.recipe.method.name} returned the terms {', '.join(terms)}, but "
                f"earlier {', '.join(self._names)}. It must return the same ones at every step."
            )
        values = torch.stack([terms[name] for name in self._names])
        self._sums += torch.cat([values, measured.statistics])

    @torch.no_grad()
    def _update(self) -> None:
        means = self._sums / self._train.micro_batches
        terms, statistics = means.tensor_split([len(self._names)])
        self._sums.zero_()
        accepted = self.updater.step(before=partial(self.method.before_update, self.model))
        self.method.after_update(self.model)
        self._statistics.update(statistics, accepted)
        self.ema.update(self._inputs.scalars["ema_rate"] * accepted)
        self.metrics.add(self._inputs.step, self._names, terms, accepted, self.updater.loss_scale())
