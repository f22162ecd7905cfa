"""One optimiser step over this rank's slots, and the state that it changes."""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pipeline.artifacts.tensors import prefixed, under
from pipeline.config.recipe import Recipe
from pipeline.methods.base import Batch
from pipeline.methods.curriculum import Curriculum
from pipeline.models.classifier import Classifier
from pipeline.runtime.world import World
from pipeline.training.ema import EMA
from pipeline.training.objective import Measured, Objective
from pipeline.training.optimizer import Optimizer
from pipeline.training.statistics import RunningStatistics
from pipeline.training.tally import Tally


class TrainingStep:
    def __init__(
        self,
        model: Classifier,
        recipe: Recipe,
        total_steps: int,
        world: World,
        precision: str,
    ) -> None:
        self._train, self._world = recipe.train, world
        self.model = model.to(world.device).train()
        # On a CPU no run repays compiling, and on a GPU it has never been tried.
        self.compile_mode = "false" if recipe.train.compile == "auto" else recipe.train.compile
        self.curriculum = Curriculum(recipe.method, recipe.radii, total_steps, recipe.seed)
        self.ema = EMA(self.model, recipe.train.ema_horizon * total_steps)
        self.tally = Tally(world.device)
        self.optimizer = Optimizer(self.model, recipe.train, total_steps)
        self._statistics = RunningStatistics(self.model, world.device)
        self._one = torch.ones((), device=world.device)
        on_gpu = world.device.type == "cuda"
        self._generator = (
            torch.cuda.default_generators[world.device.index] if on_gpu else torch.default_generator
        )
        self._scaler = torch.amp.GradScaler(world.device.type, enabled=precision == "fp16")
        self._objective: nn.Module = Objective(
            self.model, recipe, self._statistics, precision, self.compile_mode
        ).to(world.device)
        if world.size > 1:
            with warnings.catch_warnings():
                # Its successor, forward_sync_buffers, is not in torch 2.11.
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self._objective = DistributedDataParallel(
                    self._objective, broadcast_buffers=False, gradient_as_bucket_view=True
                )

    def step(self, step: int, slots: Mapping[int, Batch]) -> Tensor:
        """Train on this rank's slots. Returns the last slot's attacked images."""
        scale, is_scaled = self._scaler.scale(self._one), self._scaler.is_enabled()
        measurements = []
        for slot, batch in slots.items():
            with self._exchange_gradients(slot == max(slots)):
                measured = self._measure(step, slot, batch, scale if is_scaled else None)
                values = torch.stack(list(measured.terms.values()))
                measurements.append(torch.cat([values, measured.statistics]))
                if slot == max(slots):  # These travel while the backward pass runs.
                    total = self._world.start_sum(torch.stack(measurements).sum(0))
                (measured.loss * (scale / len(slots))).backward()
            if slot == min(slots) != max(slots) and self.compile_mode == "graphs":
                # The first gradients lie in the graph's own memory, which the next slot reuses.
                for value in self.model.parameters():
                    value.grad = None if value.grad is None else value.grad.clone()
        values, statistics = (total() / self._train.slots).tensor_split([len(values)])

        self.optimizer.take_step(step, self._scaler)
        # The scale falls exactly when fp16 overflowed and the optimiser skipped the step.
        new_scale = self._scaler.scale(self._one)
        accepted = new_scale >= scale
        self._statistics.update(statistics, accepted)
        self.ema.update(step, accepted if is_scaled else None)
        self.tally.add(step, dict(zip(measured.terms, values, strict=True)), accepted, new_scale)
        return measured.attacked

    def state_dict(self) -> dict[str, Tensor]:
        scaler = {
            name: torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
            for name, value in self._scaler.state_dict().items()
        }
        return (
            prefixed("model", self.model.state_dict())
            | prefixed("ema", self.ema.model.state_dict())
            | prefixed("momentum", self.optimizer.momenta)
            | prefixed("scaler", scaler)
            | prefixed("tally", self.tally.state_dict())
        )

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict(under("model", state))
        self.ema.model.load_state_dict(under("ema", state))
        for name, value in under("momentum", state).items():
            self.optimizer.momenta[name].copy_(value)
        if scaler := under("scaler", state):
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        self.tally.load_state_dict(under("tally", state))

    def _measure(self, step: int, slot: int, batch: Batch, scale: Tensor | None) -> Measured:
        device, randomness = self._world.device, batch.randomness
        self._generator.manual_seed(randomness.fork("layers").key)  # for dropout
        if self.compile_mode == "graphs":
            torch.compiler.cudagraph_mark_step_begin()
        batch = replace(batch, randomness=randomness.on_device(device))
        return self._objective(batch, self.curriculum.adversary(step, slot, device), scale)

    def _exchange_gradients(self, now: bool) -> AbstractContextManager[None]:
        if now or not isinstance(self._objective, DistributedDataParallel):
            return nullcontext()
        return self._objective.no_sync()
