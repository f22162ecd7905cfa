"""The training loop: step, report, validate, save."""

import logging
import time
from contextlib import closing

from torch import Tensor

from pipeline.artifacts.checkpoints import Position, save_checkpoint
from pipeline.artifacts.runs import RunFolder
from pipeline.config.recipe import Recipe
from pipeline.errors import PipelineError, Stopped
from pipeline.methods.base import Batch
from pipeline.models.weights import WeightsHeader, save_weights
from pipeline.runtime.progress import progress
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.threats import make_threats
from pipeline.training.feed import Feed
from pipeline.training.learner import Learner
from pipeline.training.monitor import Monitor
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
        self._best_union = position.best_union
        self._clock, self._timed_steps = time.perf_counter(), 0

    def run(self) -> None:
        total, train, main = self._feed.total_steps, self._recipe.train, self._world.is_main
        if self._step and main:
            log.info("Resuming at step %d of %d.", self._step, total)
        if self._validation_due():
            self._pause()
        note = ""
        with (
            progress("Step", self._step, total, visible=main) as update,
            closing(self._feed.steps(range(self._step, total))) as steps,
        ):
            for step, slots in steps:
                attacked = self._learner.step(step, slots)
                self._step, self._timed_steps = step + 1, self._timed_steps + 1
                if self._every(train.log_every):
                    note = self._report()
                self._show_images(step, slots, attacked)
                update(self._step, note)
                stopping = self._world.any(self._stop.is_set)
                if stopping or self._validation_due() or self._every(train.checkpoint_every):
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
        return self._step == self._feed.total_steps and not self._validation_due()

    def _pause(self) -> None:
        """Validate if it is time, save, and leave if asked to."""
        self._learner.tally.check()
        began = time.perf_counter()
        if self._validation_due():
            self._validate()
        self._world.on_main(self._save)
        self._clock += time.perf_counter() - began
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
            "learning_rate": learner.learning_rate(last),
            "lambda": learner.curriculum.weight(last),
        } | {
            f"radius_{norm}": share * self._recipe.threats[norm]
            for norm in self._recipe.method.threats
        }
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
            norm = self._learner.curriculum.adversary(step, max(slots)).threat.norm
            self._monitor.images(self._step, norm, slots[max(slots)].images, attacked)

    def _validate(self) -> None:
        feed, threats = self._feed, make_threats(self._recipe.threats)
        model = self._learner.ema.model
        scores = validate(
            model, feed.dataset, feed.validation_images, threats, self._world, self._stop
        )
        if scores is None:
            return
        self._validated_step = self._step
        if self._monitor:
            epoch = self._step / feed.steps_per_epoch
            self._monitor.validation(self._step, epoch, scores)
            shown = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
            log.info("Validation after epoch %g: %s.", epoch, shown)
        if self._best_union is None or scores["union"] >= self._best_union:
            self._best_union = scores["union"]
            self._world.on_main(lambda: self._save_ema("best"))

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
        )
        save_weights(self._folder.ema_file(which), model, header)
