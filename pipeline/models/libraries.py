"""Networks from torchvision and timm, with random weights or their published ones."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from torch import nn

from pipeline.config.documents import suggest
from pipeline.errors import InputError


class Pretrained(NamedTuple):
    network: nn.Module
    mean: Sequence[float]
    std: Sequence[float]


def untrained(library: str, name: str, classes: int) -> nn.Module:
    _check_name(library, name)
    if library == "timm":
        import timm

        return timm.create_model(name.partition(".")[0], num_classes=classes)
    from torchvision.models import get_model

    return get_model(name, num_classes=classes)


def pretrained(library: str, name: str) -> Pretrained:
    """Downloaded by the library on first use, into its own cache."""
    _check_name(library, name)
    try:
        if library == "timm":
            import timm

            network = timm.create_model(name, pretrained=True)
            settings = timm.data.resolve_model_data_config(network)
            return Pretrained(network, settings["mean"], settings["std"])
        from torchvision.models import get_model, get_model_weights

        weights = get_model_weights(name).DEFAULT
        transforms = weights.transforms()
        return Pretrained(get_model(name, weights=weights), transforms.mean, transforms.std)
    except Exception as error:  # Each library has errors of its own for a failed download.
        raise InputError(
            f"Cannot get the weights of {library}:{name} ({' '.join(str(error).split())[:300]}). "
            "Fetch them on a machine with a network, and name the file in their place, as "
            "model.weights or --ppgd-network."
        ) from None


def _check_name(library: str, name: str) -> None:
    if library == "timm":
        if find_spec("timm") is None:
            raise InputError(f"timm:{name} needs timm. Install it with `pip install timm`.")
        import timm

        names, name = timm.list_models(), name.partition(".")[0]
    else:
        from torchvision import models

        names = models.list_models(module=models)
    if name not in names:
        raise InputError(f"{library} has no model `{name}`. {suggest(name, names, listed=False)}")
