"""A training step's whole state, as the named tensors of a checkpoint."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pipeline.artifacts.tensors import pack, prefixed, tensor_digest, under, unpack
from pipeline.runtime.world import World
from pipeline.training.step import TrainingStep


def step_state(step: TrainingStep, world: World) -> dict[str, Tensor]:
    """Every rank calls this, because a method's state may differ from rank to rank."""
    state = (
        prefixed("model", step.model.state_dict())
        | prefixed("ema", step.ema.model.state_dict())
        | prefixed("updater", pack(step.updater.state_dict()))
        | prefixed("tally", step.metrics.state_dict())
        | prefixed("method_parameters", step.method.parameters())
    )
    own = pack(step.method.state_dict())
    if world.size == 1 or len(set(world.gather(tensor_digest(own)))) == 1:
        return state | prefixed("method/0", own)
    for rank, theirs in enumerate(world.gather({key: each.cpu() for key, each in own.items()})):
        state |= prefixed(f"method/{rank}", theirs)
    return state


@torch.no_grad()
def load_step_state(step: TrainingStep, state: Mapping[str, Tensor], world: World) -> None:
    """A rank that has no method's state of its own in the checkpoint takes rank 0's."""
    step.model.load_state_dict(under("model", state))
    step.ema.model.load_state_dict(under("ema", state))
    step.metrics.load_state_dict(under("tally", state))
    if not under("updater", state):
        step.updater.load_state_dict(_updater_of_format_1(step, state))
        return
    step.updater.load_state_dict(unpack(under("updater", state)))
    for name, parameter in step.method.parameters().items():
        parameter.copy_(state[f"method_parameters/{name}"])
    own = under(f"method/{world.rank}", state) or under("method/0", state)
    step.method.load_state_dict(
        unpack({key: each.to(world.device, copy=True) for key, each in own.items()})
    )


def _updater_of_format_1(step: TrainingStep, state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Format 1 held a momentum for each parameter, which is all that SGD and Muon keep."""
    momenta = {
        value: state.get(f"momentum/{name}") for name, value in step.model.named_parameters()
    }
    optimizers = [
        {
            "state": {
                place: {"momentum_buffer": momenta[parameter]}
                for place, parameter in enumerate(optimizer.param_groups[0]["params"])
            },
            "param_groups": [],
        }
        for optimizer in step.updater.optimizers
    ]
    scaler = {name: value.item() for name, value in under("scaler", state).items()}
    return {"optimizers": optimizers, "scaler": scaler}
