"""The curriculum: how large the radii are at each step, and whose turn it is among the threats."""

import math
import random
from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from pipeline.methods.base import Method, ramp
from pipeline.methods.batch import Adversary
from pipeline.runtime.randomness import Randomness
from pipeline.threats import make_threat


class Curriculum:
    """A function of the step. Its only state is `log_weights`, which `reweigh` changes."""

    def __init__(
        self, method: Method, radii: Mapping[str, float], steps: int, seed: int = 0
    ) -> None:
        self._method, self._settings, self._steps, self._seed = method, method.settings, steps, seed
        # A method that uses no threat is still given one, which may have no radius.
        self.threats = {
            name: make_threat(name, radii.get(name, 0)) for name in self._settings.threats
        }
        self.log_weights = dict.fromkeys(self.threats, 0.0)

    def radius_fraction(self, step: int) -> float:
        return ramp(step / self._steps, self._settings.radius_ramp)

    def schedule(self, step: int) -> Mapping[str, float]:
        """The method's own values. In any extra epochs, they stay as at the end of the run."""
        return self._method.schedule(min(1, step / self._steps))

    def threat_name(self, step: int, micro_batch: int) -> str:
        settings = self._settings
        turn, place = step // settings.period, 0 if settings.switch_together else micro_batch
        if settings.choice == "alternate":
            return settings.threats[(turn + place) % len(settings.threats)]
        draws = random.Random(Randomness(self._seed).fork("threat", turn, place).key)
        chances = self.chances()
        return draws.choices(list(chances), list(chances.values()))[0]

    def chances(self) -> dict[str, float]:
        """A threat that `method.threats` lists several times starts with that many chances."""
        count = self._settings.threats.count
        weights = {name: count(name) * math.exp(log) for name, log in self.log_weights.items()}
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    def reweigh(self, losses: Mapping[str, float]) -> None:
        """Multiply each threat's weight by exp(rate × its validation loss)."""
        if self._settings.choice == "weighted" and losses:
            rate = self._settings.choice_rate
            logs = {name: log + rate * losses[name] for name, log in self.log_weights.items()}
            self.log_weights = {name: log - max(logs.values()) for name, log in logs.items()}

    def adversary(
        self, name: str, radius_fraction: Tensor, schedule: Mapping[str, Tensor]
    ) -> Adversary:
        """All that changes from step to step is in tensors, so that a captured step follows it."""
        threats = {
            each: replace(threat, radius_fraction=radius_fraction)
            for each, threat in self.threats.items()
        }
        return Adversary(threats[name], list(threats.values()), radius_fraction, schedule)
