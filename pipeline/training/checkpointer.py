"""Saving a run: its checkpoints, and the EMA's weights that users evaluate."""

from time import monotonic

from pipeline.artifacts.checkpoints import save_checkpoint
from pipeline.artifacts.positions import Position
from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.seen import SEEN_FILE, SeenImages
from pipeline.errors import PipelineError
from pipeline.models.weights import WeightsHeader, save_weights
from pipeline.runtime.world import World
from pipeline.training.plan import TrainingPlan
from pipeline.training.state import step_state
from pipeline.training.step import TrainingStep


class Checkpointer:
    """Every rank calls its methods, and rank 0 writes."""

    def __init__(
        self, run: RunFolder, plan: TrainingPlan, step: TrainingStep, world: World
    ) -> None:
        self._run, self._plan, self._step, self._world = run, plan, step, world
        self._saved_at = monotonic()

    def is_overdue(self, fraction: float = 1) -> bool:
        """Whether that fraction of `train.checkpoint_minutes` has passed, by this rank's clock."""
        minutes = (monotonic() - self._saved_at) / 60
        return minutes >= fraction * self._plan.recipe.train.checkpoint_minutes

    def save(self, position: Position, is_best: bool = False) -> None:
        state = step_state(self._step, self._world)

        def write() -> None:
            # The checkpoint comes after the weights: after a kill before it, they are made again.
            for which in ("best", "last") if is_best else ("last",):
                self._save_ema(which, position)
            save_checkpoint(self._run.checkpoints, state, position)
            self._run.update(saved_step=position.step, finished=position.finished)

        self._world.on_main(write)
        self._saved_at = monotonic()

    def _save_ema(self, which: str, position: Position) -> None:
        model, plan = self._step.ema.model, self._plan
        if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
            raise PipelineError(
                f"The weights became NaN or infinite by step {position.step}, and were not saved. "
                "Start anew with a lower train.learning_rate."
            )
        header = WeightsHeader(
            blueprint=model.blueprint,
            recipe=plan.recipe,
            weights=which,
            step=position.step,
            total_steps=plan.total_steps,
            classes=plan.dataset.description.classes,
            collapse=position.collapse,
            seen=SeenImages.read(self._run.path / SEEN_FILE),
        )
        save_weights(self._run.ema_file(which), model, header)
