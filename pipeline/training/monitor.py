"""What a run reports: `metrics.jsonl` and TensorBoard."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from pipeline.artifacts.metrics import append_metrics, read_metrics, rewrite_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.config.documents import flatten
from pipeline.config.recipe import Recipe
from pipeline.training.collapse import Reading

GRID_IMAGES = 8


class Monitor:
    def __init__(self, run: RunFolder, recipe: Recipe, step: int, validated_step: int) -> None:
        """Forget what was reported after the checkpoint that the run starts from."""
        self._metrics = run.metrics
        kept = [
            line
            for line in read_metrics(run.metrics)
            if line["step"] <= (validated_step if "validation" in line else step)
        ]
        rewrite_metrics(run.metrics, kept)
        self._board = SummaryWriter(str(run.tensorboard), purge_step=step + 1, flush_secs=30)
        if step == 0:
            self._board.add_text("recipe", f"```yaml\n{recipe.to_yaml()}```", 0)

    def training(self, step: int, groups: Mapping[str, Mapping[str, float | None]]) -> None:
        """One flat line of metrics. The groups are TensorBoard's sections."""
        line = {name: value for group in groups.values() for name, value in group.items()}
        append_metrics(self._metrics, {"step": step} | line)
        for section, values in groups.items():
            self._scalars(section, values, step)

    def validation(
        self,
        step: int,
        epoch: float,
        accuracies: Mapping[str, float],
        readings: Mapping[str, Reading],
        collapse: str | None,
    ) -> None:
        guard = {norm: reading._asdict() for norm, reading in readings.items()}
        line = {"step": step, "epoch": epoch, "validation": accuracies, "guard": guard}
        append_metrics(self._metrics, line | ({"collapse": collapse} if collapse else {}))
        self._scalars("validation", accuracies, step)
        self._scalars("guard", flatten(guard) | {"collapsed": float(bool(collapse))}, step)
        if collapse:
            self._board.add_text("collapse", collapse, step)

    def images(self, step: int, norm: str, clean: Tensor, attacked: Tensor) -> None:
        """Three rows: clean, attacked, and their difference stretched to the full range."""
        clean, attacked = clean[:GRID_IMAGES].cpu(), attacked[:GRID_IMAGES].cpu()
        change = attacked - clean
        largest = change.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
        tiles = torch.stack([clean, attacked, 0.5 + change / (2 * largest)])
        tiles = torch.nn.functional.pad(tiles, (1, 1, 1, 1), value=1)
        grid = tiles.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
        self._board.add_image(f"clean_attacked_difference/{norm}", grid, step)

    def flush(self) -> None:
        self._board.flush()

    def close(self) -> None:
        self._board.close()

    def _scalars(self, section: str, values: Mapping[str, float | None], step: int) -> None:
        for name, value in values.items():
            if value is not None:
                self._board.add_scalar(f"{section}/{name}", value, step)
