"""MSD (Maini, Wong and Kolter, 2020): one attack that chooses its norm at every step."""

from pipeline.attacks.pgd import msd
from pipeline.methods.base import Adversary, Batch, Outcome, train_on
from pipeline.methods.network import Network


def msd_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    images, steps = batch.images, adversary.settings.steps
    attacked = msd(network.probe, images, batch.labels, adversary.threats, steps)
    return train_on(network, batch, attacked)
