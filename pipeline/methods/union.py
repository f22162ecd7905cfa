"""AVG and MAX (Tramèr and Boneh, 2019): an attack in every norm on every batch."""

from pipeline.attacks.gradient import worst_of
from pipeline.methods.apgd import apgd_attack, apgd_loss
from pipeline.methods.base import Adversary, Batch, Outcome, each_threat, mean_of, train_on
from pipeline.methods.network import Network


def avg_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    return mean_of([apgd_loss(network, *turn) for turn in each_threat(batch, adversary)])


def max_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    found = [apgd_attack(network, *turn) for turn in each_threat(batch, adversary)]
    attacked = worst_of([each.points for each in found], [each.loss for each in found])
    return train_on(network, batch, attacked)
