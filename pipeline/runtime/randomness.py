"""Random numbers as a pure function of a key: the same on every device, with no state to save."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_LOW_32 = 2**32 - 1


@dataclass(frozen=True)
class Randomness:
    """One draw. Drawing again gives the same numbers, so `fork` for each use."""

    key: int

    def fork(self, *labels: int | str) -> "Randomness":
        digest = hashlib.blake2b(repr((self.key, *labels)).encode(), digest_size=8).digest()
        return Randomness(int.from_bytes(digest) >> 1)

    def bits(self, shape: Sequence[int], device: torch.device) -> Tensor:
        """Uniform 32-bit values: each position's number, hashed with the key."""
        values = torch.arange(math.prod(shape), device=device)
        # Odd multipliers below 2³¹ keep every product inside int64.
        for key, multiplier in ((self.key & _LOW_32, 0x21F0AAAD), (self.key >> 32, 0x735A2D97)):
            values ^= key
            values ^= values >> 16
            values *= multiplier
            values &= _LOW_32
        return (values ^ (values >> 15)).view(*shape)

    def integers(self, count: int, shape: Sequence[int], device: torch.device) -> Tensor:
        """From 0 to `count` − 1."""
        return (self.bits(shape, device) * count) >> 32

    def signs_like(self, like: Tensor) -> Tensor:
        return self.integers(2, like.shape, like.device).to(like.dtype) * 2 - 1

    def uniform_like(self, like: Tensor) -> Tensor:
        """Strictly between −1 and 1."""
        return (self.integers(2**23, like.shape, like.device).to(like.dtype) + 0.5) / 2**22 - 1

    def normal_like(self, like: Tensor) -> Tensor:
        return self.uniform_like(like).erfinv() * math.sqrt(2)
