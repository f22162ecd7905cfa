"""NCAT-AVG: NCAT's loss, averaged over one step in each norm."""

from pipeline.methods.base import Adversary, Batch, Outcome, each_threat, mean_of
from pipeline.methods.ncat import ncat_loss
from pipeline.methods.network import Network


def ncat_avg_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    clean_logits = network(batch.images)
    return mean_of(
        [ncat_loss(network, *turn, clean_logits) for turn in each_threat(batch, adversary)]
    )
