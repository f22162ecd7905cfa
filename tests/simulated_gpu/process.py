"""Putting a Python process on simulated GPUs, before its own code starts."""

import atexit
import json
import os
import threading
from functools import partial

import torch
import torch.distributed as dist

from tests.simulated_gpu import SUMMARY, runtime
from tests.simulated_gpu.graphs import Graph
from tests.simulated_gpu.kernels import Kernels


def start():
    runtime.plug_in()
    torch.cuda.CUDAGraph = Graph
    # The fused forms of attention have no CPU kernels to compute them.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    dist.init_process_group = partial(_with_gloo, dist.init_process_group)
    if runtime.hardware.compiler != "skips":
        torch.compile = partial(_without_triton, torch.compile)
    _enter_in_every_thread(Kernels())
    atexit.register(_summarise)


def _with_gloo(join, backend, **options):
    """gloo stands in for NCCL, and likewise takes no CPU tensors where it is the only backend."""
    return join("cuda:gloo" if backend == "nccl" else backend.replace("nccl", "gloo"), **options)


def _without_triton(real_compile, function=None, *, mode=None, options=None, **settings):
    def fail(graph, inputs):
        raise RuntimeError("The simulated compiler fails.")

    backend = fail if runtime.hardware.compiler == "raises" else "aot_eager"
    return real_compile(function, **settings | {"backend": backend})


def _enter_in_every_thread(mode):
    """Autograd's threads inherit a dispatch mode, but Python's do not."""
    bootstrap = threading.Thread._bootstrap_inner

    def with_mode(thread):
        torch._C._push_on_torch_dispatch_stack(mode)
        try:
            bootstrap(thread)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    threading.Thread._bootstrap_inner = with_mode
    mode.__enter__()
    atexit.register(mode.__exit__, None, None, None)


def _summarise():
    if runtime.contexts():
        summary = {"rank": int(os.environ.get("RANK", 0)), "contexts": runtime.contexts()}
        os.write(2, f"{SUMMARY}{json.dumps(summary | runtime.totals())}\n".encode())
