"""One optimiser step over this rank's slots, and the state that it changes."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pkgutil import resolve_name

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pipeline.artifacts.tensors import prefixed, under
from pipeline.config.catalog import METHODS
from pipeline.config.recipe import Recipe
from pipeline.methods.base import Adversary, Batch, Method, Outcome
from pipeline.methods.curriculum import Curriculum
from pipeline.methods.network import Network
from pipeline.models.classifier import Classifier
from pipeline.runtime.precision import DTYPES
from pipeline.runtime.world import World
from pipeline.training.ema import EMA
from pipeline.training.statistics import RunningStatistics
from pipeline.training.tally import Tally


class _Objective(nn.Module):
    """The whole loss as one module: DDP allows only one forward pass for each backward pass."""

    def __init__(self, model: Classifier, network: Network, method: Method) -> None:
        super().__init__()
        self.model, self._network, self._method = model, network, method

    def forward(self, batch: Batch, adversary: Adversary) -> Outcome:
        return self._method(self._network, batch, adversary)


class Learner:
    def __init__(
        self,
        model: Classifier,
        recipe: Recipe,
        total_steps: int,
        world: World,
        precision: str,
    ) -> None:
        self._train, self._total_steps, self._world = recipe.train, total_steps, world
        self.model = model.to(world.device).train()
        self.curriculum = Curriculum(recipe.method, recipe.threats, total_steps)
        self.ema = EMA(self.model, recipe.train.ema_horizon * total_steps)
        self.tally = Tally(world.device)
        self._statistics = RunningStatistics(self.model)
        self._one = torch.ones((), device=world.device)
        self._scaler = torch.amp.GradScaler(world.device.type, enabled=precision == "fp16")
        self._network = Network(
            self.model,
            DTYPES[precision],
            scale=self._scaler.scale if precision == "fp16" else None,
            after_pass=self._statistics.record_pass,
            compiled=recipe.train.compile == "true",
        )
        method = resolve_name(METHODS[recipe.method.name].loss)
        self._objective: nn.Module = _Objective(self.model, self._network, method)
        if world.size > 1:
            with warnings.catch_warnings():
                # Its successor, forward_sync_buffers, is not in torch 2.11.
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self._objective = DistributedDataParallel(
                    self._objective, broadcast_buffers=False, gradient_as_bucket_view=True
                )
        self._optimizer = torch.optim.SGD(
            self.model.parameters(),
            momentum=recipe.train.momentum,
            weight_decay=recipe.train.weight_decay,
            fused=True,
        )
        # Made now: fused SGD leaves them uninitialised if fp16 skips the first step.
        self._momenta = {name: torch.zeros_like(value) for name, value in model.named_parameters()}
        for name, value in model.named_parameters():
            self._optimizer.state[value]["momentum_buffer"] = self._momenta[name]

    def learning_rate(self, step: int) -> float:
        """Up in a line over the warm-up, then down in a line to zero."""
        done, warmup = (step + 0.5) / self._total_steps, self._train.warmup
        share = done / warmup if done < warmup else (1 - done) / (1 - warmup)
        return self._train.learning_rate * share

    def step(self, step: int, slots: Mapping[int, Batch]) -> Tensor:
        """Train on this rank's slots. Returns the last slot's attacked images."""
        before, scale = self._statistics.current(), self._scaler.scale(self._one)
        measurements = []
        for slot, batch in slots.items():
            with self._exchange_gradients(slot == max(slots)):
                outcome = self._objective(batch, self.curriculum.adversary(step, slot))
                loss = self._network.flag_overflow(outcome.loss)
                self._scaler.scale(loss / len(slots)).backward()
            terms = {"loss": outcome.loss, **outcome.terms}
            values = torch.stack(list(terms.values())).detach()
            measurements.append(torch.cat([values, self._statistics.take_slot_mean()]))
        values, statistics = self._mean_over_slots(measurements).split([len(terms), len(before)])

        self._optimizer.param_groups[0]["lr"] = self.learning_rate(step)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        # The scale falls exactly when fp16 overflowed and the optimiser skipped the step.
        new_scale = self._scaler.scale(self._one)
        accepted = new_scale >= scale
        self._statistics.update(before, statistics, accepted)
        self.ema.update(step, accepted)
        self.tally.add(step, dict(zip(terms, values, strict=True)), accepted, new_scale)
        return outcome.attacked

    def state_dict(self) -> dict[str, Tensor]:
        scaler = {
            name: torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
            for name, value in self._scaler.state_dict().items()
        }
        return (
            prefixed("model", self.model.state_dict())
            | prefixed("ema", self.ema.model.state_dict())
            | prefixed("momentum", self._momenta)
            | prefixed("scaler", scaler)
            | prefixed("tally", self.tally.state_dict())
        )

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict(under("model", state))
        self.ema.model.load_state_dict(under("ema", state))
        for name, value in under("momentum", state).items():
            self._momenta[name].copy_(value)
        if scaler := under("scaler", state):
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        self.tally.load_state_dict(under("tally", state))

    def _exchange_gradients(self, now: bool) -> AbstractContextManager[None]:
        if now or not isinstance(self._objective, DistributedDataParallel):
            return nullcontext()
        return self._objective.no_sync()

    def _mean_over_slots(self, mine: Sequence[Tensor]) -> Tensor:
        return self._world.sum(torch.stack(list(mine)).sum(0)) / self._train.slots
