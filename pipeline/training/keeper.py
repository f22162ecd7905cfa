"""What happens between steps: validation, the guard's verdict, and saving."""

import logging

from pipeline.artifacts.checkpoints import Position, save_checkpoint
from pipeline.artifacts.runs import RunFolder
from pipeline.config.recipe import Recipe
from pipeline.data.dataset import held_out_images
from pipeline.errors import PipelineError
from pipeline.models.weights import WeightsHeader, save_weights
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.threats import make_threats
from pipeline.training.collapse import IMAGES, Reading, find_collapse, take_readings
from pipeline.training.loader import TrainingLoader
from pipeline.training.monitor import Monitor
from pipeline.training.step import TrainingStep
from pipeline.training.validation import validate

log = logging.getLogger(__name__)


class Keeper:
    """Every rank has one, in the same state. Only rank 0 has a monitor, and only it writes."""

    def __init__(
        self,
        folder: RunFolder,
        recipe: Recipe,
        feed: TrainingLoader,
        learner: TrainingStep,
        position: Position,
        monitor: Monitor | None,
        world: World,
    ) -> None:
        self.folder, self.monitor, self.first_step = folder, monitor, position.step
        self._recipe, self._feed, self._learner, self._world = recipe, feed, learner, world
        self._validated_step, self._best_union = position.validated_step, position.best_union
        self._collapse = position.collapse
        learner.curriculum.log_weights |= position.log_weights

    def validation_due(self, step: int) -> bool:
        feed = self._feed
        interval = self._recipe.train.validate_every * feed.steps_per_epoch
        pending = feed.validation_images > 0 and self._validated_step < step
        return pending and (step % interval == 0 or step == feed.total_steps)

    def is_finished(self, step: int) -> bool:
        done = step == self._feed.total_steps and not self.validation_due(step)
        return done and not self._must_stop()

    def validate_and_save(self, step: int, stop: StopRequest) -> None:
        self._learner.tally.check()
        if self.validation_due(step):
            self._validate(step, stop)
        self._world.on_main(lambda: self._save(step))
        self.stop_if_collapsed()

    def stop_if_collapsed(self) -> None:
        if self._must_stop():
            kept = "There was no good EMA before it."
            if self._best_union is not None:
                kept = f"The best EMA from before it is {self.folder.ema_file('best')}."
            raise PipelineError(
                f"The run is stopped. {self._collapse} {kept} Start anew with a longer "
                "method.radius_ramp, a larger method.weight or a smaller radius, or go on with "
                "train.on_collapse=continue to study it."
            )

    def _must_stop(self) -> bool:
        return self._collapse is not None and self._recipe.train.on_collapse == "stop"

    def _validate(self, step: int, stop: StopRequest) -> None:
        feed, learner, threats = self._feed, self._learner, make_threats(self._recipe.radii)
        images, epoch = feed.validation_images, step / feed.steps_per_epoch
        scores = validate(learner.ema.model, feed.dataset, images, threats, self._world, stop)
        if scores is None:
            return
        readings = self._world.on_main(lambda: self._take_readings(step))
        learner.curriculum.reweigh({norm: each.loss for norm, each in readings.items()})
        signs = find_collapse(readings, float(learner.tally.attacked_accuracy), min(images, IMAGES))
        self._validated_step = step
        self._collapse = signs and f"Catastrophic overfitting by step {step}: {signs}."
        if self.monitor:
            self.monitor.validation(step, epoch, scores, readings, self._collapse)
            shown = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
            log.info("Validation after epoch %g: %s.", round(epoch, 2), shown)
            if self._collapse:
                log.warning("%s", self._collapse)
        if not self._collapse and scores["union"] >= (self._best_union or 0):
            self._best_union = scores["union"]
            self._world.on_main(lambda: self._save_ema("best", step))

    def _take_readings(self, step: int) -> dict[str, Reading]:
        recipe, share = self._recipe, self._learner.curriculum.radius_share(step - 1)
        threats = make_threats({norm: share * recipe.radii[norm] for norm in recipe.method.norms})
        span = range(min(self._feed.validation_images, IMAGES))
        images = held_out_images(self._feed.dataset, "validation", span, self._world.device)
        return take_readings(self._learner.model, *images, threats)

    def _save(self, step: int) -> None:
        """The checkpoint comes last: after a kill before it, the same files are made again."""
        assert self.monitor
        self.monitor.flush()
        self._save_ema("last", step)
        position = Position(
            step=step,
            validated_step=self._validated_step,
            best_union=self._best_union,
            finished=self.is_finished(step),
            log_weights=self._learner.curriculum.log_weights,
            collapse=self._collapse,
        )
        save_checkpoint(self.folder.checkpoints, self._learner.state_dict(), position)

    def _save_ema(self, which: str, step: int) -> None:
        model = self._learner.ema.model
        if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
            raise PipelineError(
                f"The weights became NaN or infinite by step {step}, and were not saved. "
                "Start anew with a lower train.learning_rate."
            )
        header = WeightsHeader(
            blueprint=model.blueprint,
            recipe=self._recipe,
            weights=which,
            step=step,
            total_steps=self._feed.total_steps,
            classes=self._feed.dataset.description.classes,
            collapse=self._collapse,
        )
        save_weights(self.folder.ema_file(which), model, header)
