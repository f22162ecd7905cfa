"""A record of how a model behaves, by which it is recognised when no hash of a file can tell."""

import numpy as np
from pydantic import BaseModel

# Relative distances that float32 rounding stays within on any device. Gradients get more room,
# because rounding can switch a ReLU on or off.
OUTPUT_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 3e-2


class Behaviour(BaseModel, frozen=True):
    """Projections of a model's logits and input gradients, with a row for each fixed image."""

    outputs: list[list[float]]
    gradients: list[list[float]]

    def matches(self, other: "Behaviour") -> bool:
        """Whether the two differ by no more than rounding."""
        return bool(
            _distances(self.outputs, other.outputs).max() <= OUTPUT_TOLERANCE
            and np.median(_distances(self.gradients, other.gradients)) <= GRADIENT_TOLERANCE
        )


def _distances(first: list[list[float]], second: list[list[float]]) -> np.ndarray:
    """The distance between each pair of rows, relative to the average length of a row."""
    length = np.linalg.norm(first + second, axis=1).mean()
    return np.linalg.norm(np.subtract(first, second), axis=1) / (length or 1)
