"""NCAT (Sriramanan, Gor and Feizi, 2022): the loss of Algorithm 1.

With one norm and no curriculum it is NuAT (Sriramanan et al., 2021).
"""

from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline.attacks.nuclear import nuclear_objective, single_step
from pipeline.attacks.nuclear_norm import mean_nuclear_norm
from pipeline.methods.base import Adversary, Batch, Outcome, accuracy
from pipeline.methods.network import Network


def ncat_loss(
    network: Network, batch: Batch, adversary: Adversary, clean_logits: Tensor | None = None
) -> Outcome:
    """Cross-entropy on clean images, plus how far one attack step moves their logits."""
    weight, group_size = adversary.weight, adversary.settings.group_size
    clean_logits = network(batch.images) if clean_logits is None else clean_logits

    noise = adversary.noise(batch)
    objective = nuclear_objective(batch.labels, clean_logits.detach(), weight, group_size)
    attacked = single_step(network.probe, batch.images, adversary.threat, objective, noise)
    attacked_logits = network(attacked)

    error = cross_entropy(clean_logits, batch.labels)
    drift = mean_nuclear_norm(attacked_logits - clean_logits, group_size)
    terms = {
        "cross_entropy": error,
        "nuclear_norm": drift,
        "accuracy": accuracy(clean_logits, batch.labels),
        "attacked_accuracy": accuracy(attacked_logits, batch.labels),
    }
    return Outcome(error + weight * drift, terms, attacked)
