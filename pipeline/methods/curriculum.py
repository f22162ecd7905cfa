"""The curriculum, and the choice of a threat for each slot."""

import math
import random
from collections.abc import Mapping

import torch
from torch import Tensor

from pipeline.config.recipe import MethodSettings
from pipeline.methods.base import Adversary
from pipeline.runtime.randomness import Randomness
from pipeline.threats import make_threat


class Curriculum:
    """`log_weights` is its only state, and changes only when all ranks call `reweigh`."""

    def __init__(
        self, method: MethodSettings, radii: Mapping[str, float], steps: int, seed: int = 0
    ) -> None:
        self._method, self._radii, self._steps, self._seed = method, radii, steps, seed
        self.log_weights = dict.fromkeys(method.threats, 0.0)

    def radius_share(self, step: int) -> float:
        return self._ramp(step, self._method.radius_ramp)

    def weight(self, step: int) -> float:
        return self._method.weight * self._ramp(step, self._method.weight_ramp)

    def norm(self, step: int, slot: int) -> str:
        method = self._method
        turn, slot = step // method.period, 0 if method.switch_together else slot
        if method.choice == "alternate":
            return method.threats[(turn + slot) % len(method.threats)]
        draws = random.Random(Randomness(self._seed).fork("threat", turn, slot).key)
        chances = self.chances()
        return draws.choices(list(chances), list(chances.values()))[0]

    def chances(self) -> dict[str, float]:
        """A norm that `method.threats` repeats starts with as many times the chance."""
        count = self._method.threats.count
        weights = {norm: count(norm) * math.exp(log) for norm, log in self.log_weights.items()}
        return {norm: weight / sum(weights.values()) for norm, weight in weights.items()}

    def reweigh(self, losses: Mapping[str, float]) -> None:
        """Multiplicative weights: each norm's is multiplied by exp(rate · its validation loss)."""
        if self._method.choice == "weighted" and losses:
            rate = self._method.choice_rate
            logs = {norm: log + rate * losses[norm] for norm, log in self.log_weights.items()}
            self.log_weights = {norm: log - max(logs.values()) for norm, log in logs.items()}

    def adversary(self, step: int, slot: int, device: torch.device) -> Adversary:
        share, weight = _scalar(self.radius_share(step), device), _scalar(self.weight(step), device)
        # A method that uses no norm may name one that has no radius.
        threats = {
            norm: make_threat(norm, self._radii.get(norm, 0), share) for norm in self.log_weights
        }
        chosen = threats[self.norm(step, slot)]
        return Adversary(self._method, chosen, list(threats.values()), share, weight)

    def _ramp(self, step: int, length: float) -> float:
        """From 0 to 1 over the first `length` of the run."""
        return min(1, step / (length * self._steps)) if length else 1


def _scalar(value: float, device: torch.device) -> Tensor:
    """Filled on the device, as a copy from the host would wait for it."""
    return torch.full((), value, dtype=torch.float32, device=device)
