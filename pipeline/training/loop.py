"""The training loop: step, report, validate, save."""

import logging
import time
from contextlib import closing

from torch import Tensor

from pipeline.config.catalog import WITH_NUCLEAR_NORM
from pipeline.config.recipe import Recipe
from pipeline.errors import Stopped
from pipeline.methods.base import Batch
from pipeline.runtime.progress import progress
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.training.keeper import Keeper
from pipeline.training.loader import TrainingLoader
from pipeline.training.step import TrainingStep
from pipeline.training.tracing import tracing

log = logging.getLogger(__name__)


class Loop:
    """`step` counts the steps done."""

    def __init__(
        self,
        recipe: Recipe,
        feed: TrainingLoader,
        learner: TrainingStep,
        keeper: Keeper,
        world: World,
        stop: StopRequest,
    ) -> None:
        self._recipe, self._feed, self._learner, self._keeper = recipe, feed, learner, keeper
        self._monitor, self._world, self._stop = keeper.monitor, world, stop
        self._step = keeper.first_step
        self._clock, self._timed_steps = time.perf_counter(), 0

    def run(self) -> None:
        total, train, main = self._feed.total_steps, self._recipe.train, self._world.is_main
        keeper = self._keeper
        if self._step and main:
            log.info("Resuming at step %d of %d.", self._step, total)
        keeper.stop_if_collapsed()
        if keeper.validation_due(self._step):
            self._pause()
        note, to_do = "", range(self._step, total)
        with (
            progress("Step", self._step, total, visible=main) as update,
            closing(self._feed.steps(to_do)) as steps,
            tracing(train.profile_at, to_do, keeper.folder.path, self._world) as trace,
        ):
            for step, slots in steps:
                stopping = self._world.start_any(self._stop.is_set)  # It travels during the step.
                attacked = self._learner.step(step, slots)
                trace()
                self._step, self._timed_steps = step + 1, self._timed_steps + 1
                if self._every(train.log_every):
                    note = self._report()
                self._show_images(step, slots, attacked)
                update(self._step, note)
                is_due = keeper.validation_due(self._step) or self._every(train.checkpoint_every)
                if stopping() or is_due:
                    self._pause()
        if main:
            log.info("Finished. Score it with `ncat-pipeline evaluate %s`.", keeper.folder.path)

    def _every(self, steps: int) -> bool:
        return self._step % steps == 0 or self._step == self._feed.total_steps

    def _pause(self) -> None:
        """Validate if it is time, save, and leave if asked to."""
        began = time.perf_counter()
        self._keeper.validate_and_save(self._step, self._stop)
        self._clock += time.perf_counter() - began
        if self._world.any(self._stop.is_set) and not self._keeper.is_finished(self._step):
            raise Stopped(f"Stopped and saved at step {self._step}. The same command resumes.")

    def _restart_clock(self) -> None:
        self._clock, self._timed_steps, self._feed.seconds_waited = time.perf_counter(), 0, 0.0

    def _report(self) -> str:
        learner, last = self._learner, self._step - 1
        learner.tally.check()
        means = learner.tally.take_means()
        seconds = time.perf_counter() - self._clock
        speed = {
            "images_per_second": self._timed_steps * self._recipe.train.batch_size / seconds,
            "data_wait": self._feed.seconds_waited / seconds,
        }
        self._restart_clock()
        share = learner.curriculum.radius_share(last)
        schedule = {
            "epoch": self._step / self._feed.steps_per_epoch,
            "learning_rate": learner.optimizer.learning_rate(last),
        }
        if self._recipe.method.name in WITH_NUCLEAR_NORM:
            schedule["lambda"] = learner.curriculum.weight(last)
        for norm in self._recipe.method.norms:
            schedule[f"radius_{norm}"] = share * self._recipe.radii[norm]
            if self._recipe.method.choice == "weighted":
                schedule[f"chance_{norm}"] = learner.curriculum.chances()[norm]
        if self._monitor:
            self._monitor.training(
                self._step, {"train": means, "schedule": schedule, "speed": speed}
            )
        loss = "skipped" if means["loss"] is None else f"{means['loss']:.3f}"
        return f"loss {loss}, {speed['images_per_second']:,.0f} images/s"

    def _show_images(self, step: int, slots: dict[int, Batch], attacked: Tensor) -> None:
        """At the end of each epoch, for as many steps as show every threat at a period of 1."""
        left = -self._step % self._feed.steps_per_epoch
        if self._monitor and left < len(self._recipe.method.threats):
            method, curriculum = self._recipe.method, self._learner.curriculum
            norm = curriculum.norm(step, max(slots)) if method.norms else method.name
            self._monitor.images(self._step, norm, slots[max(slots)].images, attacked)
