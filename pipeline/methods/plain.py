"""Training with no attack."""

from torch.nn.functional import cross_entropy

from pipeline.methods.base import Adversary, Batch, Outcome, accuracy
from pipeline.methods.network import Network


def plain_loss(network: Network, batch: Batch, adversary: Adversary) -> Outcome:
    logits = network(batch.images)
    error = cross_entropy(logits, batch.labels)
    terms = {"cross_entropy": error, "accuracy": accuracy(logits, batch.labels)}
    return Outcome(error, terms, batch.images)
