"""The NCAT loss for someone else's training loop."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pipeline.config.documents import check
from pipeline.config.radii import parse_radii
from pipeline.config.recipe import MethodSettings
from pipeline.errors import InputError
from pipeline.methods.base import Batch
from pipeline.methods.curriculum import Curriculum
from pipeline.methods.ncat import ncat_loss
from pipeline.methods.network import Network
from pipeline.recipes.loading import DEFAULT_RECIPE, load_recipe
from pipeline.runtime.randomness import Randomness


class NCATLoss(nn.Module):
    """`loss = criterion(images, labels)`, with the curriculum and the alternation of threats.

    Each call is one step of `total_steps`; the count is part of `state_dict()`. `threats` gives
    the radii to train against, in turn; by default ℓ∞ 8/255 and ℓ1 12. Other keywords are a
    recipe's `method` keys. With fp16, pass the loop's `scaler`, so the attack is scaled too.
    For several ranks, wrap this module in DistributedDataParallel, not the model.
    """

    def __init__(
        self,
        model: nn.Module,
        total_steps: int,
        threats: Mapping[str, float | str] | None = None,
        *,
        seed: int = 0,
        scaler: torch.amp.GradScaler | None = None,
        **method: Any,
    ) -> None:
        super().__init__()
        if total_steps < 1:
            raise InputError(f"total_steps is {total_steps}. Give the run's length in batches.")
        defaults = load_recipe(DEFAULT_RECIPE)
        radii = defaults.radii if threats is None else parse_radii(threats)
        norms = defaults.method.threats if threats is None else list(radii)
        settings = defaults.method.model_dump() | method | {"threats": norms}
        self.model, self.step = model, 0
        checked = check(MethodSettings, settings, "NCATLoss")
        if checked.name != "ncat" or checked.choice == "weighted" or checked.noise == "auto":
            raise InputError("NCATLoss takes no `name`, weighted `choice` or `noise` of auto.")
        self._curriculum = Curriculum(checked, radii, total_steps, seed)
        self._randomness, self._scaler = Randomness(seed), scaler

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        # Only the first batch: on a GPU the check waits for the device.
        if self.step == 0 and not images.is_meta and (images.min() < 0 or images.max() > 1):
            raise InputError("The images are not in [0, 1]. Normalise inside the model.")
        slot = dist.get_rank() if dist.is_initialized() else 0
        scale = self._scaler.scale(images.new_ones(())) if self._scaler else None
        network = Network(self.model, scale=scale)
        batch = Batch(images, labels, self._randomness.fork(self.step, slot))
        adversary = self._curriculum.adversary(self.step, slot, images.device)
        outcome = ncat_loss(network, batch, adversary)
        if self.training:
            self.step += 1
        return network.flag_overflow(outcome.loss)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.step)

    def set_extra_state(self, state: Tensor) -> None:
        self.step = int(state)
