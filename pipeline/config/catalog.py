"""The names that a recipe may use, and where each is implemented.

The places are strings for `pkgutil.resolve_name`, so a recipe is checked without importing torch.
"""

NORMS = {
    "linf": "pipeline.threats.linf:Linf",
    "l2": "pipeline.threats.l2:L2",
    "l1": "pipeline.threats.l1:L1",
}

METHODS = {
    "ncat": "pipeline.methods.ncat:ncat_loss",
    "plain": "pipeline.methods.plain:plain_loss",
}

MODELS = {
    "resnet18": "pipeline.models.resnet:resnet18",
    "preact-resnet18": "pipeline.models.resnet:preact_resnet18",
    "small": "pipeline.models.resnet:small_resnet",
}
