"""The feature maps by which perceptual distance is measured."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from torch import Tensor, nn

from pipeline.config.model import NORMALIZATIONS
from pipeline.config.names import library_model
from pipeline.errors import InputError
from pipeline.models.classifier import Normalised
from pipeline.models.libraries import pretrained, untrained
from pipeline.models.state_dicts import read_state_dict

_ALEXNET_LAYERS = 12  # up to its fifth ReLU


class _AlexNetFeatures(nn.Module):
    def __init__(self, alexnet: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*list(alexnet.features.children())[:_ALEXNET_LAYERS])  # type: ignore[union-attr]

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


def open_lpips_network(name: str) -> nn.Module | None:
    """The network named as `alexnet`, a file of AlexNet's weights, or `timm:NAME`.

    `self` means the classifier itself, and gives None.
    """
    if name == "self":
        return None
    if source := library_model("torchvision:alexnet" if name == "alexnet" else name):
        network, normalization, _ = pretrained(*source)
    else:
        network = untrained("torchvision", "alexnet", 1000)
        normalization, state = NORMALIZATIONS["imagenet"], read_state_dict(Path(name))
        state = {key.removeprefix("module."): value for key, value in state.items()}
        try:
            network.load_state_dict(
                network.state_dict()
                | {key: state[key] for key in network.state_dict() if key.startswith("features.")}
            )
        except (KeyError, RuntimeError):
            raise InputError(
                f"{name} does not hold the weights of torchvision's AlexNet."
            ) from None
    if type(network).__name__ == "AlexNet":
        network = _AlexNetFeatures(network)
    return Normalised(network, normalization).eval().requires_grad_(False)


def with_feature_maps(
    model: nn.Module, run: Callable[[Tensor], Tensor], images: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Call `run(images)`, and return its result with the feature maps that `model` made in it.

    They are AlexNet's five activations, or any other network's last features at each resolution.
    """
    is_alexnet = any(isinstance(layer, _AlexNetFeatures) for layer in model.modules())
    maps: dict[object, Tensor] = {}

    def keep(layer: nn.Module, _inputs: object, output: object) -> None:
        if is_alexnet:
            if isinstance(layer, nn.ReLU) and isinstance(output, Tensor):
                maps[layer] = output
        elif isinstance(output, Tensor) and output.dim() == 4:
            _, channels, height, width = output.shape
            if channels > images.shape[1] and height * width > 1:
                maps[height, width] = output

    with ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_hook(keep))
        output = run(images)
    if not maps:
        raise InputError(
            "This network shows no feature maps to measure perceptual distance by. "
            "Name another, such as alexnet."
        )
    return output, [each.float() for each in maps.values()]
