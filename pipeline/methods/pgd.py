"""Adversarial training with PGD (Madry et al., 2018): the paper's ℓ∞-AT."""

from pipeline.attacks.pgd import pgd
from pipeline.methods.base import Adversary, Batch, Outcome, train_on
from pipeline.methods.network import Network


def pgd_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    start, steps = adversary.start(batch), adversary.steps
    attacked = pgd(network.probe, batch.images, batch.labels, adversary.threat, start, steps)
    return train_on(network, batch, attacked)
