"""R-FGSM (Wong, Rice and Kolter, 2020): a random start and one step. Without the start, FGSM."""

from pipeline.attacks.gradient import losses_for
from pipeline.attacks.nuclear import single_step
from pipeline.methods.base import Adversary, Batch, Outcome, train_on
from pipeline.methods.network import Network


def rfgsm_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    noise, losses = adversary.start(batch) - batch.images, losses_for(batch.labels)
    attacked = single_step(network.probe, batch.images, adversary.threat, losses, noise)
    return train_on(network, batch, attacked)
