"""The curriculum and the alternation of threats."""

from collections.abc import Mapping

from pipeline.config.recipe import MethodSettings
from pipeline.methods.base import Adversary
from pipeline.threats import make_threat


class Curriculum:
    def __init__(self, method: MethodSettings, radii: Mapping[str, float], steps: int) -> None:
        self._method, self._radii, self._steps = method, radii, steps

    def radius_share(self, step: int) -> float:
        return self._ramp(step, self._method.radius_ramp)

    def weight(self, step: int) -> float:
        return self._method.weight * self._ramp(step, self._method.weight_ramp)

    def adversary(self, step: int, slot: int) -> Adversary:
        method, share = self._method, self.radius_share(step)
        turn = step // method.period + (0 if method.switch_together else slot)
        norm = method.threats[turn % len(method.threats)]
        threat = make_threat(norm, share * self._radii[norm])
        return Adversary(threat, self.weight(step), share * method.noise, method.group_size)

    def _ramp(self, step: int, length: float) -> float:
        """From 0 to 1 over the first `length` of the run."""
        return min(1, step / (length * self._steps)) if length else 1
