"""The training loop: step, report, validate, save."""

import logging
import time
from contextlib import closing

from pipeline.artifacts.positions import Position
from pipeline.artifacts.runs import RunFolder
from pipeline.errors import PipelineError, Stopped
from pipeline.runtime.progress import progress
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.training.checkpointer import Checkpointer
from pipeline.training.loader import TrainingLoader, own_micro_batches
from pipeline.training.monitor import Figures, Monitor
from pipeline.training.plan import TrainingPlan
from pipeline.training.step import TrainingStep
from pipeline.training.tracing import tracing
from pipeline.training.validator import Validator

log = logging.getLogger(__name__)


class Trainer:
    """Takes a run from `position` to its end. Only rank 0 has a monitor."""

    def __init__(
        self,
        run: RunFolder,
        plan: TrainingPlan,
        step: TrainingStep,
        position: Position,
        monitor: Monitor | None,
        world: World,
        stop: StopRequest,
    ) -> None:
        self._run, self._plan, self._train, self._step = run, plan, plan.recipe.train, step
        self._monitor, self._world, self._stop = monitor, world, stop
        self._loader = TrainingLoader(plan, world)
        self._validator = Validator(plan, step, position, monitor, world)
        self._checkpointer = Checkpointer(run, plan, step, world)
        self._done = position.step
        self._clock, self._timed_steps = time.perf_counter(), 0

    def train(self) -> None:
        """Raises `Stopped`, with a checkpoint saved, if it is asked to stop."""
        total, train, is_main = self._plan.total_steps, self._train, self._world.is_main
        if self._done and is_main:
            log.info("Resuming at step %d of %d.", self._done, total)
        self._raise_if_collapsed()
        if self._validator.is_due(self._done):
            self._pause()
        note, to_do = "", range(self._done, total)
        with (
            progress("Step", self._done, total, visible=is_main) as update,
            closing(self._loader.batches(to_do)) as batches,
            tracing(train.profile_at, to_do, self._run.path, self._world) as trace,
        ):
            for step, batch in batches:
                # The ranks agree on this while the step runs.
                must_pause = self._world.start_any(
                    self._stop.is_set or self._checkpointer.is_overdue()
                )
                self._step(step, batch)
                trace()
                self._done, self._timed_steps = step + 1, self._timed_steps + 1
                if self._done % self._plan.steps_per_epoch == 0:
                    self._step.end_epoch(self._done // self._plan.steps_per_epoch)
                if self._every(train.log_every):
                    note = self._report()
                self._show_images(step)
                update(self._done, note)
                is_due = self._validator.is_due(self._done) or self._every(train.checkpoint_every)
                if must_pause() or is_due:
                    self._pause()
        if is_main:
            log.info("Finished. Score it with `ncat-pipeline evaluate %s`.", self._run.path)

    def _every(self, steps: int) -> bool:
        return self._done % steps == 0 or self._done in self._plan.cycle_ends

    def _pause(self) -> None:
        """Validate if it is time, save, and leave if asked to."""
        began, is_best = time.perf_counter(), False
        self._step.metrics.check()
        if self._validator.is_due(self._done):
            # Validation can take minutes, which must not add to the training that is at risk.
            if self._world.any(self._checkpointer.is_overdue(0.5)):
                self._save()
            is_best = self._validator.validate(self._done, self._stop)
        self._save(is_best)
        self._raise_if_collapsed()
        self._clock += time.perf_counter() - began
        if self._world.any(self._stop.is_set) and not self._is_finished():
            raise Stopped(f"Stopped and saved at step {self._done}. The same command resumes.")

    def _save(self, is_best: bool = False) -> None:
        if self._monitor:
            self._monitor.flush()
        position = Position(
            step=self._done,
            validated_step=self._validator.validated_step,
            best_union=self._validator.best_union,
            finished=self._is_finished(),
            log_weights=self._step.curriculum.log_weights,
            collapse=self._validator.collapse,
        )
        self._checkpointer.save(position, is_best)

    def _is_finished(self) -> bool:
        at_end = self._done == self._plan.total_steps and not self._validator.is_due(self._done)
        return at_end and not self._must_stop()

    def _must_stop(self) -> bool:
        return self._validator.collapse is not None and self._train.on_collapse == "stop"

    def _raise_if_collapsed(self) -> None:
        if self._must_stop():
            kept = "There was no good EMA before it."
            if self._validator.best_union is not None:
                kept = f"The best EMA from before it is {self._run.ema_file('best')}."
            raise PipelineError(
                f"The run is stopped. {self._validator.collapse} {kept} Start anew with a longer "
                "method.radius_ramp, a larger method.weight or a smaller radius, or go on with "
                "train.on_collapse=continue to study it."
            )

    def _restart_clock(self) -> None:
        self._clock, self._loader.seconds_waited = time.perf_counter(), 0.0
        self._timed_steps = 0

    def _report(self) -> str:
        """Send the figures to the monitor, and return a note for the progress bar."""
        self._step.metrics.check()
        means = self._step.metrics.take_means()
        seconds = time.perf_counter() - self._clock
        speed = {
            "images_per_second": self._timed_steps * self._train.batch_size / seconds,
            "data_wait": self._loader.seconds_waited / seconds,
        }
        self._restart_clock()
        if self._monitor:
            sections: dict[str, Figures] = {
                "train": means,
                "schedule": self._schedule(self._done - 1),
                "speed": speed,
            }
            self._monitor.training(self._done, sections)
        loss = "skipped" if means["loss"] is None else f"{means['loss']:.3f}"
        return f"loss {loss}, {speed['images_per_second']:,.0f} images/s"

    def _schedule(self, step: int) -> dict[str, float]:
        curriculum, method = self._step.curriculum, self._step.method
        values = {
            "epoch": (step + 1) / self._plan.steps_per_epoch,
            "learning_rate": self._step.learning_rate(step),
            **curriculum.schedule(step),
        }
        for name in method.threat_names:
            threat = curriculum.threats[name]
            values[f"radius_{threat.norm}"] = curriculum.radius_fraction(step) * threat.radius
            if method.settings.choice == "weighted":
                values[f"chance_{threat.norm}"] = curriculum.chances()[name]
        return values

    def _show_images(self, step: int) -> None:
        """Show the last few steps of each epoch: as many as it takes the threats to have a turn."""
        method, curriculum = self._step.method, self._step.curriculum
        steps_left = -self._done % self._plan.steps_per_epoch
        if self._monitor and steps_left < len(method.settings.threats):
            name = curriculum.threat_name(step, own_micro_batches(self._plan, self._world)[-1])
            label = (
                curriculum.threats[name].norm
                if method.threat_names
                else type(method).__name__.lower()
            )
            self._monitor.images(self._done, label, *self._step.shown)
