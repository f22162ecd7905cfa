"""The threat of PPGD (Laidlaw, Singla and Feizi, 2021): changes that a network hardly perceives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pipeline.errors import InputError
from pipeline.threats.base import Threat

if TYPE_CHECKING:
    from torch import Tensor, nn

# The halvings with which perceptual attacks find their way back inside the bound.
PERCEPTUAL_BISECTIONS = 8


@dataclass(frozen=True)
class PPGD(Threat):
    """A bound on the LPIPS distance: ℓ2 between a network's normalised feature maps."""

    in_union = False
    convex = False
    usual_radius = 0.5
    steps = 40

    network: str = "alexnet"  # or a file of its weights, timm:NAME, or `self`
    # `fitted` sets these. Without an LPIPS network, the classifier's own features are used.
    classifier: nn.Module | None = None
    lpips_network: nn.Module | None = None
    weights_sha256: str | None = None

    def loaded(self) -> Self:
        from pipeline.artifacts.tensors import tensor_digest
        from pipeline.models.features import open_lpips_network

        network = open_lpips_network(self.network)
        digest = tensor_digest(network.state_dict()) if network else None
        return replace(self, lpips_network=network, weights_sha256=digest)

    def fitted(self, model: nn.Module, images: Tensor) -> Self:
        fitted = replace(self.loaded(), classifier=model)
        if fitted.lpips_network:
            fitted.lpips_network.to(images.device)
        try:
            fitted.distance(images[:1], images[:1])
        except RuntimeError as error:
            raise InputError(
                f"--ppgd-network {self.network} fails on these images: {error}"
            ) from None
        return fitted

    def distance(self, images: Tensor, attacked: Tensor) -> Tensor:
        """Written apart from the attack's own measure, which it checks."""
        from pipeline.models.features import with_feature_maps

        network = self.lpips_network or self.classifier
        assert network
        maps = (with_feature_maps(network, network, each.clone())[1] for each in (images, attacked))
        squares = images.new_zeros(len(images)).double()
        for pair in zip(*maps, strict=True):
            before, after = (
                each / each.norm(dim=1, keepdim=True).clamp(min=1e-10) for each in pair
            )
            squares += (after - before).square().sum(1).double().mean((1, 2))
        return squares.sqrt()

    def settings(self) -> dict[str, Any]:
        path = Path(self.network)
        return {
            "network": f"alexnet ({path.name})" if path.is_absolute() else self.network,
            "source": self.network,
            "weights_sha256": self.weights_sha256,
            "steps": self.steps,
        }
