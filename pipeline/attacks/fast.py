from dataclasses import dataclass

from pipeline.attacks.search import *


@dataclass(frozen=True)
class FrankWolfe:
    threat: object
    steps: int
    slack: float = 1.5

    def start(self, clean, first):
        return clean

    def advance(self, climbs, margins, gradient):
        towards = self.threat.steepest(climbs.clean, gradient) - climbs.point
        gap = (gradient * towards).flatten(1).sum(1)
        climbs.point = (climbs.point + (2 / (climbs.steps + 2)).view(-1, 1, 1, 1) * towards).clamp(
            0, 1
        )
        hope = margins + self.slack * gap
        return (hope >= 0) & (climbs.steps < self.steps), hope


def quick_attack(model, images, labels, threat, seed, batch_size):
    s = Search(model, images, labels, batch_size)
    s.climb(s.all_pairs(), FrankWolfe(threat, 10))
    return s.adversarials


fast_suite = quick_attack
