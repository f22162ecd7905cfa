"""Adversarial training with APGD, against the norm whose turn it is.

With ℓ1 alone it is the paper's APGD-ℓ1; with a norm drawn at random, SAT (Madaan et al., 2020); and
with ℓ∞ and ℓ1 from a robust model's weights, E-AT (Croce and Hein, 2021).
"""

from pipeline.attacks.apgd import Visit, apgd
from pipeline.methods.base import Adversary, Batch, Outcome, train_on
from pipeline.methods.network import Network


def apgd_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    return train_on(network, batch, apgd_attack(network, batch, adversary).points)


def apgd_attack(network: Network, batch: Batch, adversary: Adversary) -> Visit:
    """From the clean images: ten steps are too few to recover from a random start under ℓ1."""
    images = batch.images
    return apgd(network.probe, images, batch.labels, adversary.threat, images, adversary.steps)
