"""What a run reports, to `metrics.jsonl` and to its loggers."""

import logging
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torchvision.utils import make_grid

from pipeline.artifacts.metrics import append_metrics, read_metrics, rewrite_metrics
from pipeline.artifacts.positions import Position
from pipeline.artifacts.runs import RunFolder
from pipeline.config.components import failures_explained
from pipeline.config.documents import flatten
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError
from pipeline.loggers import LOGGERS, Logger
from pipeline.training.collapse import Reading

log = logging.getLogger(__name__)

GRID_IMAGES = 8

Figures = Mapping[str, float | None]


class Monitor:
    """Starts by forgetting what was reported after the checkpoint that the run resumes from."""

    def __init__(self, run: RunFolder, recipe: Recipe, position: Position) -> None:
        self._metrics = run.metrics
        kept = [
            line
            for line in read_metrics(run.metrics)
            if line["step"] <= (position.validated_step if "validation" in line else position.step)
        ]
        rewrite_metrics(run.metrics, kept)
        self._loggers: dict[str, Logger] = {}
        for name in recipe.train.loggers:
            with failures_explained(name):
                self._loggers[name] = LOGGERS.find(name)(run.path, recipe.in_full(), position.step)

    def training(self, step: int, sections: Mapping[str, Figures]) -> None:
        line = {name: value for figures in sections.values() for name, value in figures.items()}
        append_metrics(self._metrics, {"step": step} | line)
        self._scalars(step, sections)

    def validation(
        self,
        step: int,
        epoch: float,
        accuracies: Mapping[str, float],
        readings: Mapping[str, Reading],
        collapse: str | None,
    ) -> None:
        guard = {name: reading._asdict() for name, reading in readings.items()}
        line = {"step": step, "epoch": epoch, "validation": accuracies, "guard": guard}
        append_metrics(self._metrics, line | ({"collapse": collapse} if collapse else {}))
        verdict = {"collapsed": float(bool(collapse))}
        self._scalars(step, {"validation": accuracies, "guard": flatten(guard) | verdict})
        if collapse:
            self._tell(lambda logger: logger.text(step, "collapse", collapse))

    def images(self, step: int, label: str, clean: Tensor, attacked: Tensor) -> None:
        """Three rows: clean, attacked, and their difference stretched to the full range."""
        clean, attacked = clean[:GRID_IMAGES].cpu(), attacked[:GRID_IMAGES].cpu()
        change = attacked - clean
        largest = change.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
        tiles = torch.cat([clean, attacked, 0.5 + change / (2 * largest)])
        grid = make_grid(tiles, nrow=len(clean), pad_value=1)
        self._tell(lambda logger: logger.image(step, f"clean_attacked_difference/{label}", grid))

    def flush(self) -> None:
        self._tell(lambda logger: logger.flush())

    def close(self) -> None:
        self._tell(lambda logger: logger.close())

    def _scalars(self, step: int, sections: Mapping[str, Figures]) -> None:
        values = {
            f"{section}/{name}": value
            for section, figures in sections.items()
            for name, value in figures.items()
            if value is not None
        }
        self._tell(lambda logger: logger.scalars(step, values))

    def _tell(self, call: Callable[[Logger], None]) -> None:
        """A logger that fails, as one on a network may, is dropped. The run goes on."""
        for name, logger in list(self._loggers.items()):
            try:
                with failures_explained(name):
                    call(logger)
            except InputError as error:
                log.warning("The logger %s The run goes on without it.", error)
                del self._loggers[name]
