"""Clear errors for the usual mistakes in a user's method."""

import inspect
from collections.abc import Mapping
from typing import Any

from pipeline.errors import InputError
from pipeline.methods.base import Method, Outcome


def check_class(kind: type[Method]) -> None:
    name = kind.__name__
    if not issubclass(kind.Settings, Method.Settings):
        raise InputError(f"{name}.Settings must be a subclass of Method.Settings.")
    if inspect.isabstract(kind):
        raise InputError(f"{name} must define `loss(self, model, batch, adversary)`.")
    if len(inspect.signature(kind).parameters) != 1:
        raise InputError(f"{name}.__init__ must take the settings. Make any state in `setup`.")
    if kind.state_dict is not Method.state_dict and kind.load_state_dict is Method.load_state_dict:
        raise InputError(f"{name} defines `state_dict`, so it must define `load_state_dict` too.")


def check_hooks(method: Method) -> None:
    """Call it once the method is set up."""
    results = {
        "parameters": method.parameters(),
        "schedule": method.schedule(0),
        "state_dict": method.state_dict(),
    }
    for hook, result in results.items():
        if not isinstance(result, Mapping):
            raise InputError(
                f"{type(method).__name__}.{hook} returned a {type(result).__name__}. "
                "It must return a dict, with a name for each value."
            )


def check_outcome(method: Method, outcome: Any) -> None:
    source = f"{type(method).__name__}.loss"
    if not isinstance(outcome, Outcome):
        raise InputError(f"{source} must return Outcome(loss, attacked_images).")
    if "loss" in outcome.terms:
        raise InputError(f"{source} has a term named `loss`, which is logged already. Rename it.")
    for name, value in {"loss": outcome.loss, **outcome.terms}.items():
        if getattr(value, "shape", None) != ():
            raise InputError(
                f"The `{name}` that {source} returned must be a tensor of one number. "
                "Take its `.mean()`, and do not call `.item()`."
            )
