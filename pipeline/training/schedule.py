"""The learning rate's schedule.

It is a pure function of the step, so there is nothing to save and any step can be taken by itself.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence

from pipeline.config.recipe import TrainSettings


def learning_rate_factor(train: TrainSettings, cycle_ends: Sequence[int], step: int) -> float:
    """The fraction of the peak rate. Each of `train.extra_epochs` repeats the schedule."""
    cycle = bisect_right(cycle_ends, step, hi=len(cycle_ends) - 1)
    start = cycle_ends[cycle - 1] if cycle else 0
    done = (step - start + 0.5) / (cycle_ends[cycle] - start)
    if done < train.warmup:
        return done / train.warmup
    if train.schedule == "step":
        return 0.1 ** sum(done >= milestone for milestone in train.milestones)
    left = (1 - done) / (1 - train.warmup)
    return left if train.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2
