"""The training loop: step, report, validate, save."""

import logging
import time
from contextlib import closing

from torch import Tensor

from pipeline.artifacts.checkpoints import Position, save_checkpoint
from pipeline.artifacts.runs import RunFolder
from pipeline.config.recipe import Recipe
from pipeline.data.dataset import held_out_images
from pipeline.errors import PipelineError, Stopped
from pipeline.methods.base import Batch
from pipeline.models.weights import WeightsHeader, save_weights
from pipeline.runtime.progress import progress
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.threats import make_threats
from pipeline.training.collapse import IMAGES, Reading, find_collapse, take_readings
from pipeline.training.feed import Feed
from pipeline.training.learner import Learner
from pipeline.training.monitor import Monitor
from pipeline.training.tracing import tracing
from pipeline.training.validation import validate

log = logging.getLogger(__name__)


class Loop:
    """`step` counts the steps done. Only rank 0 has a monitor, and only it writes."""

    def __init__(
        self,
        folder: RunFolder,
        recipe: Recipe,
        feed: Feed,
        learner: Learner,
        position: Position,
        monitor: Monitor | None,
        world: World,
        stop: StopRequest,
    ) -> None:
        self._folder, self._recipe, self._feed, self._learner = folder, recipe, feed, learner
        self._monitor, self._world, self._stop = monitor, world, stop
        self._step, self._validated_step = position.step, position.validated_step
        self._best_union, self._collapse = position.best_union, position.collapse
        learner.curriculum.log_weights |= position.log_weights
        self._clock, self._timed_steps = time.perf_counter(), 0

    def run(self) -> None:
        total, train, main = self._feed.total_steps, self._recipe.train, self._world.is_main
        if self._step and main:
            log.info("Resuming at step %d of %d.", self._step, total)
        self._stop_if_collapsed()
        if self._validation_due():
            self._pause()
        note = ""
        with (
            progress("Step", self._step, total, visible=main) as update,
            closing(self._feed.steps(range(self._step, total))) as steps,
            tracing(train.profile_at, self._step, self._folder.path, self._world) as trace,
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
                if stopping() or self._validation_due() or self._every(train.checkpoint_every):
                    self._pause()
        if main:
            log.info("Finished. Score it with `ncat-pipeline evaluate %s`.", self._folder.path)

    def _every(self, steps: int) -> bool:
        return self._step % steps == 0 or self._step == self._feed.total_steps

    def _validation_due(self) -> bool:
        interval = self._recipe.train.validate_every * self._feed.steps_per_epoch
        pending = self._feed.validation_images > 0 and self._validated_step < self._step
        return pending and self._every(interval)

    def _finished(self) -> bool:
        done = self._step == self._feed.total_steps and not self._validation_due()
        return done and not self._must_stop()

    def _must_stop(self) -> bool:
        return self._collapse is not None and self._recipe.train.on_collapse == "stop"

    def _stop_if_collapsed(self) -> None:
        if self._must_stop():
            kept = "There was no good EMA before it."
            if self._best_union is not None:
                kept = f"The best EMA from before it is {self._folder.ema_file('best')}."
            raise PipelineError(
                f"The run is stopped. {self._collapse} {kept} Start anew with a longer "
                "method.radius_ramp, a larger method.weight or a smaller radius, or go on with "
                "train.on_collapse=continue to study it."
            )

    def _pause(self) -> None:
        """Validate if it is time, save, and leave if asked to."""
        self._learner.tally.check()
        began = time.perf_counter()
        if self._validation_due():
            self._validate()
        self._world.on_main(self._save)
        self._clock += time.perf_counter() - began
        self._stop_if_collapsed()
        if self._world.any(self._stop.is_set) and not self._finished():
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
            "lambda": learner.curriculum.weight(last),
        }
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
            norm = self._learner.curriculum.norm(step, max(slots))
            self._monitor.images(self._step, norm, slots[max(slots)].images, attacked)

    def _validate(self) -> None:
        feed, threats = self._feed, make_threats(self._recipe.radii)
        model = self._learner.ema.model
        scores = validate(
            model, feed.dataset, feed.validation_images, threats, self._world, self._stop
        )
        if scores is None:
            return
        self._validated_step = self._step
        readings = self._world.on_main(self._take_readings)
        self._learner.curriculum.reweigh({norm: each.loss for norm, each in readings.items()})
        epoch, training = self._step / feed.steps_per_epoch, self._learner.tally.attacked_accuracy
        signs = find_collapse(readings, float(training), min(feed.validation_images, IMAGES))
        self._collapse = signs and f"Catastrophic overfitting by step {self._step}: {signs}."
        if self._monitor:
            self._monitor.validation(self._step, epoch, scores, readings, self._collapse)
            shown = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
            log.info("Validation after epoch %g: %s.", epoch, shown)
        if self._collapse:
            if self._monitor:
                log.warning("%s", self._collapse)
        elif self._best_union is None or scores["union"] >= self._best_union:
            self._best_union = scores["union"]
            self._world.on_main(lambda: self._save_ema("best"))

    def _take_readings(self) -> dict[str, Reading]:
        recipe, share = self._recipe, self._learner.curriculum.radius_share(self._step - 1)
        threats = make_threats({norm: share * recipe.radii[norm] for norm in recipe.method.norms})
        span = range(min(self._feed.validation_images, IMAGES))
        images = held_out_images(self._feed.dataset, "validation", span, self._world.device)
        return take_readings(self._learner.model, *images, threats)

    def _save(self) -> None:
        """The checkpoint comes last: after a kill before it, the same files are made again."""
        assert self._monitor
        self._monitor.flush()
        self._save_ema("last")
        position = Position(
            step=self._step,
            validated_step=self._validated_step,
            best_union=self._best_union,
            finished=self._finished(),
            log_weights=self._learner.curriculum.log_weights,
            collapse=self._collapse,
        )
        save_checkpoint(self._folder.checkpoints, self._learner.state_dict(), position)

    def _save_ema(self, which: str) -> None:
        model = self._learner.ema.model
        if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
            raise PipelineError(
                f"The weights became NaN or infinite by step {self._step}, and were not saved. "
                "Start anew with a lower train.learning_rate."
            )
        header = WeightsHeader(
            blueprint=model.blueprint,
            recipe=self._recipe,
            weights=which,
            step=self._step,
            total_steps=self._feed.total_steps,
            classes=self._feed.dataset.description.classes,
            collapse=self._collapse,
        )
        save_weights(self._folder.ema_file(which), model, header)
