"""Perceptual adversarial training (Laidlaw, Singla and Feizi, 2021)."""

from pipeline.attacks.perceptual import Perception, fast_lagrangian
from pipeline.methods.base import Adversary, Batch, Outcome, train_on
from pipeline.methods.network import Network


def pat_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    bound, steps = adversary.share * adversary.settings.bound, adversary.settings.steps
    with network.images_apart() as probe:
        perception = Perception(probe, network.model, network.yardstick)
        randomness = batch.randomness.fork("start")
        attacked = fast_lagrangian(perception, batch.images, batch.labels, bound, randomness, steps)
    return train_on(network, batch, attacked)
