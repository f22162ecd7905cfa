"""The NCAT loss, for use in someone else's training loop."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pipeline.config.documents import check
from pipeline.config.radii import parse_radii
from pipeline.errors import InputError
from pipeline.methods.batch import Batch
from pipeline.methods.curriculum import Curriculum
from pipeline.methods.model import TrainingModel
from pipeline.methods.ncat import NCAT
from pipeline.methods.settings import settings_with_effect
from pipeline.runtime.randomness import Randomness
from pipeline.threats import check_radii

_PAPER_RADII = {"linf": 8 / 255, "l1": 12}


class NCATLoss(nn.Module):
    """`loss = criterion(images, labels)`, with the curriculum and the alternation of threats.

    Each call is one step of `total_steps`, and the count is part of `state_dict()`. The labels are
    classes, or rows of probabilities. `threats` gives the radii to train against, in turn; by
    default they are ℓ∞ 8/255 and ℓ1 12. Other keywords are a recipe's `method` keys.

    With fp16, pass the loop's `scaler`, so that the attack is scaled too. For several ranks, wrap
    this module in DistributedDataParallel, and not the model.
    """

    def __init__(
        self,
        model: nn.Module,
        total_steps: int,
        threats: Mapping[str, float | str] | None = None,
        *,
        seed: int = 0,
        scaler: torch.amp.GradScaler | None = None,
        label_smoothing: float = 0,
        **method: Any,
    ) -> None:
        super().__init__()
        if total_steps < 1:
            raise InputError(f"total_steps is {total_steps}. Give the run's length in batches.")
        radii = parse_radii(_PAPER_RADII if threats is None else threats)
        check_radii(radii, trainable=True)
        given = settings_with_effect("ncat", method) | {"threats": list(radii)}
        settings = check(NCAT.Settings, given, "NCATLoss")
        if settings.choice == "weighted" or settings.noise == "auto":
            raise InputError("NCATLoss takes neither a weighted `choice` nor a `noise` of auto.")
        self.model, self.step, self._method = model, 0, NCAT(settings)
        self._curriculum = Curriculum(self._method, radii, total_steps, seed)
        self._randomness, self._scaler, self._smoothing = Randomness(seed), scaler, label_smoothing

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        # Only the first batch is checked, because on a GPU the check waits for the device.
        if (
            self.step == 0
            and not images.is_meta
            and (images.min() < -1e-5 or images.max() > 1 + 1e-5)
        ):
            raise InputError("The images are not in [0, 1]. Normalise inside the model.")
        rank, curriculum = dist.get_rank() if dist.is_initialized() else 0, self._curriculum

        def scalar(value: float) -> Tensor:
            return images.new_full((), value, dtype=torch.float32)

        adversary = curriculum.adversary(
            curriculum.threat_name(self.step, rank),
            scalar(curriculum.radius_fraction(self.step)),
            {name: scalar(value) for name, value in curriculum.schedule(self.step).items()},
        )
        loss_scale = self._scaler.scale(scalar(1)) if self._scaler else None
        model = TrainingModel(self.model, loss_scale=loss_scale)
        batch = Batch(images, labels, self._randomness.fork(self.step, rank), self._smoothing)
        outcome = self._method.loss(model, batch, adversary)
        if self.training:
            self.step += 1
        return model.flag_overflow(outcome.loss)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.step)

    def set_extra_state(self, state: Tensor) -> None:
        self.step = int(state)
