"""All that changes from one step to the next, in tensors whose addresses stay the same.

A captured graph freezes Python numbers and addresses, so it can follow only these.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.data.dataset import Pixels, to_device
from pipeline.runtime.randomness import Randomness


class StepInputs:
    """`write` fills the tensors from the host, and the step reads them on the device."""

    def __init__(
        self,
        names: Sequence[str],
        micro_batches: int,
        size: int,
        image_shape: tuple[int, int, int],
        device: torch.device,
    ) -> None:
        channels, height, width = image_shape
        shape = (micro_batches, size, height, width, channels)
        self._pixels = torch.zeros(shape, dtype=torch.uint8, device=device)
        self._labels = torch.zeros(shape[:2], dtype=torch.int64, device=device)
        self._numbers = torch.zeros(len(names), device=device)
        self.scalars = dict(zip(names, self._numbers, strict=True))
        # The step, the place of the next micro-batch, and two random keys for each micro-batch.
        self._integers = torch.zeros(2 + 2 * micro_batches, dtype=torch.int64, device=device)
        self.step, self._place = self._integers[0], self._integers[1:2]
        self._keys = self._integers[2:].view(-1, 2)

    def write(
        self, step: int, batch: Pixels, scalars: dict[str, float], draws: Sequence[Randomness]
    ) -> None:
        """`draws` has the random numbers of each micro-batch. The host never waits here."""
        keys = [key for draw in draws for key in (draw.key, draw.fork("crop").key)]
        numbers = torch.tensor([scalars[name] for name in self.scalars], dtype=torch.float32)
        self._numbers.copy_(to_device(numbers, self._numbers.device))
        self._integers.copy_(to_device(torch.tensor([step, 0, *keys]), self._integers.device))
        self._pixels.flatten(0, 1).copy_(batch[0])
        self._labels.flatten().copy_(batch[1])

    def next_micro_batch(self) -> tuple[Tensor, Tensor, Randomness, Randomness]:
        """Its pixels, its labels, the method's random numbers, and the augmentation's.

        The place is counted on the device, so that one graph serves every micro-batch.
        """
        pixels, labels, keys = (
            each.index_select(0, self._place)[0]
            for each in (self._pixels, self._labels, self._keys)
        )
        self._place += 1
        return pixels, labels, Randomness(0, keys[0]), Randomness(0, keys[1])
