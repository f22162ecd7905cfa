"""Matching a checkpoint's tensors to a network's, however it was wrapped when it was saved."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor, nn

from pipeline.config.model import Normalization
from pipeline.errors import InputError

# What DataParallel, DistributedDataParallel and torch.compile add to a name.
_WRAPPERS = ("module", "_orig_mod")


class Match(NamedTuple):
    tensors: dict[
        str, Tensor
    ]  # under the network's own names, without a last layer of another size
    classes: int | None  # the size of the checkpoint's last layer, where the network's differs
    normalization: Normalization | None  # where the checkpoint has one in front of the network
    hides_a_layer: bool  # whether it was saved behind a layer that left nothing in the file


def match_state(given: Mapping[str, Tensor], network: nn.Module, fault: str) -> Match:
    """Every tensor must be accounted for. If not, `fault` begins the message."""
    own = network.state_dict()
    ours, theirs = ({_unwrapped(key): key for key in state} for state in (own, given))
    needed = [name for name in ours if not name.endswith("num_batches_tracked")]
    if not needed:
        raise InputError(f"{fault}: it has no weights to set.")
    prefixes = {name[: -len(needed[0])] for name in theirs if f".{name}".endswith(f".{needed[0]}")}
    prefix = min(
        prefixes or {""},
        key=lambda start: (sum(start + name not in theirs for name in needed), len(start), start),
    )
    source = {ours[name]: theirs.pop(prefix + name) for name in ours if prefix + name in theirs}
    if missing := [ours[name] for name in needed if ours[name] not in source]:
        instead = f", and they have {next(iter(theirs.values()))}" if theirs else ""
        raise InputError(f"{fault}: they lack {missing[0]}{instead}.")
    tensors = {key: given[place] for key, place in source.items()}

    normalization = _take_normalization(given, theirs, prefix)
    for name, place in theirs.items():
        # The robustness library saves each tensor twice, as the model's and as the attacker's.
        twins = (ours.get(name.removeprefix(start)) for start in prefixes - {prefix})
        if not any(twin in tensors and given[place].equal(tensors[twin]) for twin in twins):
            raise InputError(f"{fault}: they have {place}, which it has no place for.")

    head, classes = _last_layer(network), None
    for key, value in list(tensors.items()):
        if value.shape == own[key].shape:
            continue
        if (
            key.rpartition(".")[0] != head
            or value.shape[1:] != own[key].shape[1:]
            or not value.dim()
        ):
            raise InputError(
                f"{fault}: {source[key]} has shape {tuple(value.shape)}, "
                f"not {tuple(own[key].shape)}."
            )
        classes = len(tensors.pop(key))
    is_behind = any(part.isdecimal() and int(part) for part in prefix.split("."))
    return Match(tensors, classes, normalization, is_behind and not normalization)


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _take_normalization(
    given: Mapping[str, Tensor], unused: dict[str, str], prefix: str
) -> Normalization | None:
    """A mean and a deviation from outside the network, which are then removed from `unused`."""
    outside = [name for name in unused if not name.startswith(prefix) and "running_" not in name]
    means, stds = (
        [name for name in outside if name.endswith(ends)]
        for ends in (("mean", "mu"), ("std", "sigma"))
    )
    if not (means and stds):
        return None
    mean, std = given[unused[means[0]]], given[unused[stds[0]]]
    for name in means + stds:
        del unused[name]
    return Normalization(tuple(mean.flatten().tolist()), tuple(std.flatten().tolist()))


def _last_layer(network: nn.Module) -> str | None:
    matrices = [name for name, value in network.named_parameters() if value.dim() > 1]
    return matrices[-1].rpartition(".")[0] if matrices else None
