"""The stand-in for a CUDA graph's kernels.

All else is PyTorch's own: the graph's memory pool, its checks, and its handling of generators.
"""

import torch

from tests.simulated_gpu.kernels import Kernels


class Graph(torch.cuda.CUDAGraph):
    def capture_begin(self, *args, **kwargs):
        self.kernels = Kernels.record = []
        super().capture_begin(*args, **kwargs)

    def replay(self):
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
