"""Train and measure image classifiers that withstand ℓ∞, ℓ1 and ℓ2 attacks at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.evaluation.api import evaluate
    from pipeline.methods.drop_in import NCATLoss
    from pipeline.models.weights import load_model

__all__ = ["NCATLoss", "evaluate", "load_model"]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "NCATLoss": "pipeline.methods.drop_in",
    "evaluate": "pipeline.evaluation.api",
    "load_model": "pipeline.models.weights",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
