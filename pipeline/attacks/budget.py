"""How many restarts `fast` gives to a step rule, and which pairs get them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.attacks.batches import batch_shapes
from pipeline.attacks.search import Search
from pipeline.attacks.step_rules import StepRule
from pipeline.runtime.randomness import Randomness


@dataclass
class Budget:
    """The restarts that a step rule has earned and spent. A round is one batch of them."""

    rule: StepRule
    allowance: float  # for each image that survived the opening
    reward: float  # for its own finds
    limit: float  # since its last find, for each image that still survives
    least: int = 0  # added however few images there are
    focus: float = 2  # the higher, the more it repeats the nearest misses rather than try others

    spent: int = 0
    spent_in_vain: int = 0  # since its last find
    finds: int = 0
    last_width: int = 0
    last_success: float = 0  # the last round's finds, for each of its restarts
    tries: Tensor | int = 0  # for each pair

    @property
    def repeats(self) -> int:
        """The most restarts of one pair in a round. To refine twice at once would gain little."""
        return 1 if self.rule.refines else 4

    def width(self, search: Search, first_survivors: int, effort: float) -> int:
        """The number of restarts in its next round, or 0 if it has not earned one."""
        survivors = search.survivors()
        earned = effort * (self.least + self.allowance * first_survivors)
        # By the square root, as the first few finds say the most about what else is there.
        earned += self.reward * math.sqrt(self.finds * len(search.points))
        # Any rule's finds show that the opening was not enough, and so earn a little for all.
        earned += 0.2 * (first_survivors - survivors)
        left = earned + 4 * self.finds - self.spent
        if self.last_success >= (0.015 if search.is_large else 0.05):
            left = max(left, self.last_width)
        is_in_vain = self.spent_in_vain >= self.limit * survivors
        # Ever smaller rounds would add many calls of the model for little work.
        if is_in_vain or left < max(2, (1 if search.is_large else 0.6) * self.last_width):
            return 0
        # A small pool spends a part at a time, so that each round's results steer the next.
        part = 1.6 if search.is_large else 0.7
        wanted = min(max(part * left, self.last_width), self.repeats * survivors)
        shapes = batch_shapes(search.batch_size)
        return max((size for size in shapes if size <= wanted), default=shapes[0])

    def promise(self) -> float:
        """Its last round's finds for each step. A rule that has not had a round goes first."""
        return self.last_success / self.rule.steps if self.spent else math.inf

    def spend(self, search: Search, width: int, randomness: Randomness) -> None:
        """Run one round."""
        tries, survivors = self.tries + torch.zeros_like(search.targets), search.survivors()
        pairs, turns = self._choose(search, tries, width)
        search.run(self.rule, pairs, turns, randomness)
        finds = survivors - search.survivors()
        self.tries = tries.index_put(tuple(pairs.T), torch.ones_like(turns), accumulate=True)
        self.spent, self.finds = self.spent + width, self.finds + finds
        self.spent_in_vain = 0 if finds else self.spent_in_vain + width
        self.last_width, self.last_success = width, finds / width

    def _choose(self, search: Search, tries: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """The pairs that came nearest, lead their image and have had few tries, and their turns."""
        shortfall = search.shortfall()
        behind = shortfall - shortfall.amin(1, keepdim=True)
        # While one restart is often enough, a second on the same image is likely to be wasted.
        focus = max(0.5, self.focus * (1 - 4 * self.last_success))
        remoteness = ((shortfall + 0.1) / (1.05 - shortfall)) ** focus * (
            1 + 4 * behind
        ) ** self.focus
        turns = tries[..., None] + torch.arange(self.repeats, device=tries.device)
        is_open = ~search.broken[:, None] & (search.nearest() | (not self.rule.refines))
        is_open = is_open[..., None].expand_as(turns)
        order = (remoteness[..., None] * (1 + turns))[is_open].argsort(stable=True)
        chosen = order[torch.arange(width, device=order.device) % len(order)]
        return is_open.nonzero()[chosen, :2], turns[is_open][chosen]
