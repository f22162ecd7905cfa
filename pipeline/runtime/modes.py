"""Evaluation mode for a while."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Afterwards each layer is in the mode that it was in."""
    training = [module for module in model.modules() if module.training]
    try:
        # An exported program refuses `eval()`: its mode was fixed when it was exported.
        if not any(isinstance(module, torch.fx.GraphModule) for module in model.modules()):
            model.eval()
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True
