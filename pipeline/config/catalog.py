"""The names that a recipe may use, and where each is implemented.

The places are strings for `pkgutil.resolve_name`, so a recipe is checked without importing torch.
"""

from typing import NamedTuple


class MethodEntry(NamedTuple):
    loss: str
    attack_steps: int


NORMS = {
    "linf": "pipeline.threats.linf:Linf",
    "l2": "pipeline.threats.l2:L2",
    "l1": "pipeline.threats.l1:L1",
}

METHODS = {
    "ncat": MethodEntry("pipeline.methods.ncat:ncat_loss", attack_steps=1),
    "plain": MethodEntry("pipeline.methods.plain:plain_loss", attack_steps=0),
}

MODELS = {
    "resnet18": "pipeline.models.resnet:resnet18",
    "preact-resnet18": "pipeline.models.resnet:preact_resnet18",
    "small": "pipeline.models.resnet:small_resnet",
}

SUITES = {
    "standard": "pipeline.attacks.autoattack:standard_suite",
    "apgd": "pipeline.attacks.autoattack:apgd_suite",
    "fast": "pipeline.attacks.fast:fast_suite",
}
