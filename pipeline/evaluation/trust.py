"""Code that a stored plan or recipe names runs only if this user has named it before."""

from collections.abc import Mapping

from pipeline.config.components import is_reference
from pipeline.config.names import is_factory
from pipeline.errors import InputError
from pipeline.evaluation.request import Request
from pipeline.models.permissions import is_remembered, remember

Call = tuple[str, Mapping[str, str]]  # the name of some code, and its arguments


def trust(request: Request) -> None:
    """Note the code that this request runs, so that its evaluation can be deepened without ado."""
    if call := _model_call(request.model or "", request.model_args or {}):
        remember(*call)
    for name in request.threats or {}:
        remember(name)


def check_model_trusted(source: str, arguments: Mapping[str, str], holder: str) -> None:
    if (call := _model_call(source, arguments)) and not is_remembered(*call):
        words = [f"--model {source}", *(f"--model-arg {k}={v}" for k, v in arguments.items())]
        raise _refusal(holder, source, " ".join(words))


def check_threat_trusted(name: str, radius: float, holder: str) -> None:
    if is_reference(name) and not is_remembered(name):
        raise _refusal(holder, name, f"--threat {name}={radius!r}")


def _model_call(source: str, arguments: Mapping[str, str]) -> Call | None:
    if source.endswith(".pt2"):
        return "torch.export:load", {"path": source}
    return (source, arguments) if is_factory(source) else None


def _refusal(holder: str, name: str, options: str) -> InputError:
    return InputError(
        f"{holder} names {name}, which is code that you have not run here. If you trust it, name "
        f"it yourself, with {options}."
    )
