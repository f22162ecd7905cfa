"""Random numbers as a pure function of a key: the same on every device, with no state to save."""

import hashlib
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_LOW_32 = 2**32 - 1


@dataclass(frozen=True)
class Randomness:
    """A key for random numbers. It gives the same numbers each time, so `fork` it for each use."""

    key: int
    salt: Tensor | None = None  # mixed into the key on the device

    def fork(self, *labels: int | str) -> "Randomness":
        return Randomness(_hash(self.key, *labels), self.salt)

    def bits(self, shape: Sequence[int], device: torch.device) -> Tensor:
        return self.bits_at(torch.arange(math.prod(shape), device=device)).view(*shape)

    def bits_at(self, positions: Tensor) -> Tensor:
        """Uniform 32-bit values: each position's number, hashed with the key."""
        values, key = positions & _LOW_32, self.key if self.salt is None else self.salt ^ self.key
        # Odd multipliers below 2³¹ keep every product inside int64.
        for half, multiplier in ((key & _LOW_32, 0x21F0AAAD), (key >> 32, 0x735A2D97)):
            values ^= half
            values ^= values >> 16
            values *= multiplier
            values &= _LOW_32
        return values ^ (values >> 15)

    def integers(self, count: int, shape: Sequence[int], device: torch.device) -> Tensor:
        """From 0 to `count` − 1."""
        return (self.bits(shape, device) * count) >> 32

    def signs_like(self, like: Tensor) -> Tensor:
        words = self.bits([-(-like.numel() // 16), 1], like.device)
        # Sixteen signs from each hash, which is the dear part.
        signs = (words >> 16).int() & (1 << torch.arange(16, device=like.device)).int()
        return (signs.sign().to(like.dtype) * 2 - 1).flatten()[: like.numel()].view(like.shape)

    def uniform_like(self, like: Tensor) -> Tensor:
        """Strictly between −1 and 1."""
        return (self.integers(2**23, like.shape, like.device).to(like.dtype) + 0.5) / 2**22 - 1

    def normal_like(self, like: Tensor) -> Tensor:
        return self.uniform_like(like).erfinv() * math.sqrt(2)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, which a user's code may use, and restore them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(gpus):
            random.seed(seed)
            np.random.seed(seed & _LOW_32)
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def make_traceable() -> None:
    """Call before compiling code that forks. A decorator would import the compiler for everyone."""
    torch.compiler.assume_constant_result(_hash)


def _hash(*values: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest()) >> 1
