"""Validation: the EMA's accuracy under a short attack, and the guard's look at the raw weights."""

import itertools
import logging
from collections.abc import Sequence

import torch
from torch import nn

from pipeline.artifacts.positions import Position
from pipeline.attacks.fast import quick_attack
from pipeline.config.evaluation import default_batch_size
from pipeline.data.dataset import Dataset, held_out_images
from pipeline.errors import Stopped
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.verifier import Verifier
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World
from pipeline.threats import Threat, make_threats
from pipeline.training.collapse import IMAGES, Reading, find_collapse, take_readings
from pipeline.training.monitor import Monitor
from pipeline.training.plan import TrainingPlan
from pipeline.training.step import TrainingStep

log = logging.getLogger(__name__)


class Validator:
    """Validates when it is due, and remembers what it found. It is the same on every rank."""

    def __init__(
        self,
        plan: TrainingPlan,
        step: TrainingStep,
        position: Position,
        monitor: Monitor | None,
        world: World,
    ) -> None:
        self._plan, self._step, self._monitor, self._world = plan, step, monitor, world
        self.validated_step, self.best_union = position.validated_step, position.best_union
        self.collapse = position.collapse
        step.curriculum.log_weights |= position.log_weights

    def is_due(self, step: int) -> bool:
        plan = self._plan
        interval = plan.recipe.train.validate_every * plan.steps_per_epoch
        pending = plan.validation_images > 0 and self.validated_step < step
        return pending and (step % interval == 0 or step in plan.cycle_ends)

    def validate(self, step: int, stop: StopRequest) -> bool:
        """Returns whether the EMA is the best so far. A request to stop leaves validation due."""
        plan, threats = self._plan, make_threats(self._plan.recipe.radii)
        images, epoch = plan.validation_images, step / plan.steps_per_epoch
        scores = accuracies(self._step.ema.model, plan.dataset, images, threats, self._world, stop)
        if scores is None:
            return False
        readings = self._world.on_main(lambda: self._take_readings(step))
        self._step.curriculum.reweigh({name: each.loss for name, each in readings.items()})
        signs = find_collapse(readings, self._step.metrics.attacked_accuracy(), min(images, IMAGES))
        self.validated_step = step
        self.collapse = signs and f"Catastrophic overfitting by step {step}: {signs}."
        if self._monitor:
            self._monitor.validation(step, epoch, scores, readings, self.collapse)
            shown = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
            log.info("Validation after epoch %g: %s.", round(epoch, 2), shown)
            if self.collapse:
                log.warning("%s", self.collapse)
        is_best = not self.collapse and scores["union"] >= (self.best_union or 0)
        if is_best:
            self.best_union = scores["union"]
        return is_best

    def _take_readings(self, step: int) -> dict[str, Reading]:
        plan, curriculum = self._plan, self._step.curriculum
        fraction = curriculum.radius_fraction(step - 1)
        threats = {
            name: curriculum.threats[name].scaled(fraction)
            for name in self._step.method.threat_names
        }
        span = range(min(plan.validation_images, IMAGES))
        images = held_out_images(plan.dataset, "validation", span, self._world.device)
        return take_readings(self._step.model, *images, threats)


def accuracies(
    model: nn.Module,
    dataset: Dataset,
    images: int,
    threats: Sequence[Threat],
    world: World,
    stop: StopRequest,
) -> dict[str, float] | None:
    """Clean, per-threat and union accuracy, or None if asked to stop. Ranks divide the work."""
    # Parts are large, as each ends in many steps on a few images. Their size is fixed, so that the
    # figures do not depend on the number of ranks.
    batch_size = default_batch_size(dataset.description.image_shape)
    parts = [slice(start, start + 2 * batch_size) for start in range(0, images, 2 * batch_size)]
    tasks = list(itertools.product(enumerate(threats, start=1), parts))
    verdicts, stopped = torch.zeros(1 + len(threats), images, dtype=torch.int64), False
    try:
        with evaluating(model, world.device, stop.check) as metered:
            for (row, threat), part in tasks[world.rank :: world.size]:
                batch = held_out_images(dataset, "validation", range(images)[part], world.device)
                verifier = Verifier(metered, *batch, batch_size)
                verdicts[0, part] = clean = verifier.clean()
                verdicts[row, part] = verifier.attack(quick_attack, threat, clean)[0]
    except Stopped:
        stopped = True
    if world.any(stopped):
        return None
    right = world.sum(verdicts).bool()
    names = ["clean", *(threat.norm for threat in threats), "union"]
    rows = zip(names, [*right, right.all(0)], strict=True)
    return {name: int(row.sum()) / images for name, row in rows}
