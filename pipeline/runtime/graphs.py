"""Work that is recorded once as a CUDA graph, and from then on replayed in a single launch."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

import torch

# These runs choose cuDNN's algorithms, compile, and make any state that is made on first use.
WARM_UP_RUNS = 2
# PyTorch hands out the same 32 streams in turn. Destroying a graph frees the cuBLAS workspace of
# its whole stream, so graphs that end at different times must not be on the same one.
_STREAMS = 32
_owners: WeakValueDictionary[torch.cuda.Stream, "Graphs"] = WeakValueDictionary()


class CaptureError(Exception):
    """The work could not be recorded. None of it has run on the device."""


class Graphs:
    """One graph for each key. Every call of `run` does its work exactly once.

    The graphs use one pool of memory and replay in any order. So work must read and write only
    tensors that were made outside a capture, and return nothing.
    """

    def __init__(self, device: torch.device) -> None:
        streams = (torch.cuda.Stream(device) for _ in range(_STREAMS))
        self._device, self._stream = device, next(each for each in streams if each not in _owners)
        _owners[self._stream] = self
        self._runs: Counter[Hashable] = Counter()
        self.forget()

    def forget(self) -> None:
        """Capture everything anew, as Python values that the graphs froze may have changed."""
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def run(self, key: Hashable, work: Callable[[], None]) -> None:
        if self._runs[key] < WARM_UP_RUNS:
            self._runs[key] += 1
            with self._on_side_stream():
                work()
            return
        if key not in self._graphs:
            try:
                self._graphs[key] = self._capture(work)
            except Exception as error:
                self.forget()
                # In torch 2.11, the random generator stays unusable until a capture succeeds.
                self._capture(lambda: torch.zeros(1, device=self._device))
                raise CaptureError(first_line(error.__context__ or error)) from error
        self._graphs[key].replay()

    def _capture(self, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog and the loader's, may call CUDA meanwhile.
        capture = torch.cuda.graph(
            graph, self._pool, self._stream, capture_error_mode="thread_local"
        )
        # After a failure, `torch.cuda.graph` does not leave the stream by itself.
        with self._on_side_stream(), capture:
            work()
        return graph

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """A capture needs a stream of its own, and cuBLAS must have warmed up on that stream."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
