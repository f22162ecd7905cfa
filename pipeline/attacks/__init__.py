"""Attacks, for training and for evaluation.

The names in `__init__.pyi` are imported on first use, so that a method's module can call them and
still be imported without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
