"""The optimisers that a recipe can name, and their state."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer

from pipeline.config.components import failures_explained, find_outside
from pipeline.config.recipe import TrainSettings
from pipeline.errors import InputError
from pipeline.training.muon import Muon

# From the parameters, the recipe and the run's precision, to optimisers that cover them all.
Builder = Callable[[Sequence[Tensor], TrainSettings, torch.dtype], list[Optimizer]]
# These belong to the process that runs, not to the checkpoint.
_NOT_RESTORED = ("lr", "params", "fused", "foreach", "capturable")


def _sgd(parameters: Sequence[Tensor], train: TrainSettings, _: torch.dtype) -> list[Optimizer]:
    optimizer = _construct(SGD, parameters, train, fused=True)
    if train.momentum:
        # Fused SGD would leave these uninitialised if fp16 skipped the first step.
        for parameter in parameters:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return [optimizer]


def _adamw(parameters: Sequence[Tensor], train: TrainSettings, _: torch.dtype) -> list[Optimizer]:
    return [_construct(AdamW, parameters, train, fused=True, betas=(train.momentum, 0.999))]


def _muon(
    parameters: Sequence[Tensor], train: TrainSettings, dtype: torch.dtype
) -> list[Optimizer]:
    """As Muon's authors advise, the first and last layers and all vectors are left to SGD."""
    hidden = [each for each in parameters if each.dim() in (2, 4)][1:-1]
    others = [each for each in parameters if all(each is not matrix for matrix in hidden)]
    muon = (
        [Muon(hidden, train.muon_rate, train.momentum, train.muon_decay, dtype)] if hidden else []
    )
    return [*_sgd(others, train, dtype), *muon]


OPTIMIZERS: dict[str, Builder] = {"sgd": _sgd, "adamw": _adamw, "muon": _muon}


def build_optimizers(
    parameters: Sequence[Tensor], train: TrainSettings, dtype: torch.dtype
) -> list[Optimizer]:
    if train.optimizer in OPTIMIZERS:
        return OPTIMIZERS[train.optimizer](parameters, train, dtype)
    kind = find_outside("optimizer", train.optimizer, OPTIMIZERS)
    if not (isinstance(kind, type) and issubclass(kind, Optimizer)):
        raise InputError(f"{train.optimizer} is not a subclass of torch.optim.Optimizer.")
    return [_construct(kind, parameters, train)]


def _construct(
    kind: type[Optimizer], parameters: Sequence[Tensor], train: TrainSettings, **own: Any
) -> Optimizer:
    """The class is given those of the recipe's values that it has a parameter for."""
    offered = {
        "lr": train.learning_rate,
        "momentum": train.momentum,
        "weight_decay": train.weight_decay,
        "capturable": parameters[0].is_cuda,
    }
    taken: dict[str, Any] = {
        key: offered[key] for key in inspect.signature(kind).parameters if key in offered
    }
    with failures_explained(train.optimizer):
        return kind(parameters, **taken | own | train.optimizer_args)


def optimizer_state(optimizer: Optimizer) -> dict[str, Any]:
    saved = optimizer.state_dict()
    groups = [
        {key: value for key, value in group.items() if key not in _NOT_RESTORED}
        for group in saved["param_groups"]
    ]
    return {"state": saved["state"], "param_groups": groups}


def load_optimizer_state(optimizer: Optimizer, saved: Mapping[str, Any]) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    groups, rates = (
        optimizer.state_dict()["param_groups"],
        [each["lr"] for each in optimizer.param_groups],
    )
    for group, stored in zip(groups, saved["param_groups"], strict=False):
        group |= stored
    state = {
        place: {key: _laid_out_like(parameters[place], value) for key, value in entry.items()}
        for place, entry in saved["state"].items()
    }
    optimizer.load_state_dict({"state": state, "param_groups": groups})
    # Loading copies the learning rates, which have to stay the step's own tensors.
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate


def _laid_out_like(parameter: Tensor, value: Any) -> Any:
    """A checkpoint's tensors are contiguous, but a fused kernel needs the parameter's layout."""
    if isinstance(value, Tensor) and value.shape == parameter.shape:
        return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
    return value
