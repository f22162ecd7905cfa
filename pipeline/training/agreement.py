"""Whether a fast form of the step changed the state of training as the eager step did."""

import math
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

Changes = dict[str, Tensor]  # one flat tensor for each part of the state

# By the first word of a tensor's name in a checkpoint.
_PARTS = {
    "model": "BatchNorm statistics",
    "ema": "EMA",
    "updater": "optimiser's state",
    "tally": "loss",
    "method": "method's state",
}
# A form may be this many times as far from the eager step as a second eager run is, plus a floor.
# Distances are relative to how far the steps move the state.
_SCATTERS = 2.5
_FLOOR_CAPTURED, _FLOOR_FUSED, _CEILING = 0.005, 0.02, 0.5


def changes_by_part(
    before: Mapping[str, Tensor], after: Mapping[str, Tensor], weight_changes: Sequence[Tensor]
) -> Changes:
    changes = {"weights": list(weight_changes)}
    for key, value in sorted(after.items()):
        part = _PARTS.get(key.partition("/")[0])
        # A method's counters and Python values count too, as a replay would not change them.
        if part and (value.is_floating_point() or key.startswith("method/")):
            had_it = (
                value.is_floating_point() and key in before and before[key].shape == value.shape
            )
            changes.setdefault(part, []).append(value - before[key] if had_it else value.float())
    return {
        part: torch.cat([each.detach().flatten().cpu() for each in values])
        for part, values in changes.items()
    }


def python_numbers(owners: Iterable[object]) -> dict[tuple[int, str], float]:
    """The attributes that are plain numbers, such as a counter, which no replay would change."""
    return {
        (place, name): value
        for place, owner in enumerate(owners)
        for name, value in vars(owner).items()
        if isinstance(value, int | float) and math.isfinite(value)
    }


def disagreement(found: Changes, expected: Changes, repeated: Changes, fused: bool) -> str | None:
    """Where `found` is too far from `expected`, given how near a `repeated` eager run came."""
    floor = _FLOOR_FUSED if fused else _FLOOR_CAPTURED
    for part, values in expected.items():
        limit = min(_SCATTERS * _distance(repeated[part], values) + floor, _CEILING)
        if not (distance := _distance(found[part], values)) <= limit:
            return f"by {distance:.2%} in the {part}"
    return None


def _distance(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        return 1
    return float((found - expected).norm() / expected.norm().clamp(min=1e-20))
