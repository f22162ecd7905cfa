"""One slot's whole loss as a module, which is what DDP wraps and what is compiled."""

from pkgutil import resolve_name
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pipeline.config.catalog import METHODS
from pipeline.config.recipe import Recipe
from pipeline.methods.base import Adversary, Batch, Method
from pipeline.methods.network import Network, run_pass
from pipeline.models.classifier import Classifier
from pipeline.models.features import open_lpips_network
from pipeline.runtime.precision import DTYPES
from pipeline.runtime.randomness import make_traceable
from pipeline.training.statistics import RunningStatistics

# A longer attack would be unrolled into one huge graph, so only its passes are compiled.
_MOST_STEPS_IN_ONE_GRAPH = 3


class Measured(NamedTuple):
    loss: Tensor
    terms: dict[str, Tensor]
    statistics: Tensor
    attacked: Tensor


class Objective(nn.Module):
    """DDP allows only one forward pass for each backward pass, so all of a method's are in here."""

    def __init__(
        self,
        model: Classifier,
        recipe: Recipe,
        statistics: RunningStatistics,
        precision: str,
        mode: str,
    ) -> None:
        super().__init__()
        method = recipe.method
        self.model, self._statistics, self._dtype = model, statistics, DTYPES[precision]
        self._yardstick = open_lpips_network(method.distance) if method.name == "pat" else None
        self._method: Method = resolve_name(METHODS[method.name].loss)
        self._measure, self._run = self._eagerly, run_pass
        if mode != "false" and method.cost.attack_steps <= _MOST_STEPS_IN_ONE_GRAPH:
            make_traceable()
            style = "reduce-overhead" if mode == "graphs" else None
            self._measure = torch.compile(self._eagerly, dynamic=False, mode=style)
        elif mode != "false":
            self._run = torch.compile(run_pass, dynamic=False)

    def forward(self, batch: Batch, adversary: Adversary, scale: Tensor | None) -> Measured:
        return self._measure(batch, adversary, scale)

    def _eagerly(self, batch: Batch, adversary: Adversary, scale: Tensor | None) -> Measured:
        network = Network(
            self.model,
            self._dtype,
            scale=scale,
            scratch=self._statistics.scratch,
            yardstick=self._yardstick,
            run=self._run,
        )
        outcome = self._method(network, batch, adversary)
        terms = {"loss": outcome.loss, **outcome.terms}
        return Measured(
            network.flag_overflow(outcome.loss),
            {name: value.detach() for name, value in terms.items()},
            self._statistics.mean_of(network.statistics),
            outcome.attacked,
        )
