"""The stand-in for a CUDA graph's kernels.

All else is PyTorch's own: the graph's memory pool, its checks, and its handling of generators.
"""

from collections import Counter

import torch

from tests.simulated_gpu.kernels import Kernels

# PyTorch keeps a cuBLAS workspace for each stream, and frees it with any graph of that stream.
_workspaces_freed = Counter()


class Graph(torch.cuda.CUDAGraph):
    stream = None

    def __del__(self, freed=_workspaces_freed):
        freed[self.stream] += 1

    def capture_begin(self, *args, **kwargs):
        self.kernels = Kernels.record = []
        self.stream = torch.cuda.current_stream().cuda_stream
        self.workspace = _workspaces_freed[self.stream]
        super().capture_begin(*args, **kwargs)

    def replay(self):
        if self.workspace != _workspaces_freed[self.stream]:
            raise RuntimeError("Illegal address: another graph of this stream freed the workspace.")
        if Kernels.are_free:
            return super().replay()
        generators = [kernel.generator for kernel in self.kernels if kernel.generator]
        offsets = [generator.get_offset() for generator in generators]
        super().replay()
        for generator, offset in zip(generators, offsets, strict=True):
            generator.set_offset(offset)  # The kernels move it, just as they do outside a graph.
        with torch._C._DisableTorchDispatch():
            for kernel in self.kernels:
                kernel.run()
