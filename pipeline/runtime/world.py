"""This process's place among the ranks, and what ranks do together."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from pipeline.errors import PipelineError, Stopped
from pipeline.runtime.devices import choose_device
from pipeline.runtime.faults import communication_errors_explained, rank_timeout
from pipeline.runtime.network import choose_gloo_interface

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """One rank's view of a job. The default is a single process on the CPU."""

    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    @classmethod
    def from_environment(cls) -> "World":
        """The world that torchrun's variables describe. Each rank of a node takes its own GPU."""
        rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        return cls(rank, size, choose_device())

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def start_sum(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Begin to sum over the ranks, in place. Call what this returns for the result."""
        work = dist.all_reduce(tensor, async_op=True) if self.size > 1 else None

        def result() -> Tensor:
            if work:
                work.wait()
            return tensor

        return result

    def sum(self, tensor: Tensor) -> Tensor:
        return self.start_sum(tensor)()

    def start_any(self, flag: bool) -> Callable[[], bool]:
        """Begin to ask whether any rank set the flag. This runs on the CPU, so no GPU waits."""
        total = self.start_sum(torch.tensor([int(flag)]))
        return lambda: bool(total())

    def any(self, flag: bool) -> bool:
        return self.start_any(flag)()

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def on_main(self, work: Callable[[], T]) -> T:
        """Do the work on rank 0. Every rank gets its result, or its error."""
        return self.gather(self.on_all(work if self.is_main else lambda: cast(T, None)))[0]

    def on_all(self, work: Callable[[], T]) -> T:
        """Do the work on every rank. If it fails on any, all of them raise that error together."""
        result, failure = cast(T, None), None
        try:
            result = work()
        except (PipelineError, OSError) as error:
            failure = error
        if first := next(filter(None, self.gather(failure)), None):
            raise first
        return result


@contextmanager
def joined_world() -> Iterator[World]:
    """Join the other ranks: through NCCL for tensors on GPUs, and gloo for those on the host."""
    world = World.from_environment()
    if world.size > 1:
        backend = "cpu:gloo,cuda:nccl" if world.device.type == "cuda" else "gloo"
        timeout = timedelta(seconds=rank_timeout())
        with communication_errors_explained(connecting=True):
            store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
            choose_gloo_interface(store, world.rank, world.size)
            dist.init_process_group(
                backend, store=store, rank=world.rank, world_size=world.size, timeout=timeout
            )
    try:
        with communication_errors_explained():
            yield world
    except Stopped:
        _leave()
        raise
    # After an error the group stays open. Otherwise the other ranks would fail on the closed
    # connection before this one had said what went wrong.
    _leave()


def _leave() -> None:
    if dist.is_initialized():
        # A gloo thread needs the GIL to free its last tensor, and aborts the process if Python is
        # already shutting down. Destroying the group joins the threads, unless a traceback still
        # holds it; the pause is for that case.
        gc.collect()
        dist.destroy_process_group()
        time.sleep(0.5)
