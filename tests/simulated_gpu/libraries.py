"""The operations that need cuDNN, cuBLAS, cuSOLVER, CUB or NVRTC, or whose shapes follow values.

PyTorch's own CUDA code cannot run for these, so their checks and their outputs are made here.
"""

import torch
from torch import Tensor

from tests.simulated_gpu import runtime
from tests.simulated_gpu.host import PRODUCTS, compute, each, on_host, tensors_in

WITHOUT_WAITING = PRODUCTS | {
    *("cudnn_batch_norm", "cudnn_batch_norm_backward", "addmm_", "baddbmm_", "addmv"),
    *("sort", "topk", "median", "kthvalue", "cumsum", "cumsum_", "cumprod", "randperm"),
    *("erfinv", "erfinv_", "erfc", "lgamma", "digamma", "embedding_dense_backward"),
}
_WAITING = {
    *("nonzero", "masked_select", "equal", "allclose", "bincount", "_unique2", "unique_dim"),
    *("unique_consecutive", "repeat_interleave", "_linalg_svd", "_linalg_eigh", "isin"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}

_layouts = {}
_warmed_up = set()


def waits_of(name, args):
    """How often the host waits in such an operation, or None if it is not one of them."""
    if name in _INDEXING:
        masks = [index for index in tensors_in(args[1]) if index.dtype == torch.bool]
        masks = sum(mask.is_cuda for mask in masks)
        if name == "index":
            return masks or None
        accumulates = len(args) > 3 and args[3]
        if masks == 1 and not accumulates and args[2].numel() == 1 and args[2].is_cpu:
            return 0  # PyTorch turns this into masked_fill_.
        return masks if masks or accumulates else None
    return 1 if name in _WAITING else 0 if name in WITHOUT_WAITING else None


def launch(operation, args, waits):
    """Check the devices as PyTorch would, and count the launch and the waits."""
    name = operation.overloadpacket.__name__
    operands = tensors_in([args[0], args[2:3]] if name in _INDEXING else args)
    if len({tensor.device for tensor in operands if tensor.is_cuda or tensor.dim()}) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
    for _ in range(waits + _is_first_use(name, args)):
        torch.cuda.current_stream().synchronize()
    runtime.library.cudaLaunchKernel()
    torch.cuda.check_error(runtime.library.cudaGetLastError())


def _is_first_use(name, args):
    """cuBLAS sets itself up at its first call, and cuDNN times each new convolution if asked to.

    Neither can be captured, which is why a capture needs a warm-up.
    """
    if name not in PRODUCTS:
        return False
    is_timed = name.startswith("convolution") and torch.backends.cudnn.benchmark
    use = repr(each(_describe, args)) if is_timed else name.startswith("convolution")
    is_first = use not in _warmed_up
    _warmed_up.add(use)
    return is_first


def empty_outputs(operation, args, kwargs, device):
    """Outputs of the right shapes and strides, found without reading or changing the inputs."""
    if operation._schema.is_mutable:
        return kwargs.get("out", args[0])
    key = operation, repr(each(_describe, (args, kwargs)))
    if key not in _layouts:
        result = compute(operation, *each(_zeros_on_host, (args, kwargs)))
        _layouts[key] = each(lambda part: empty_like(part, "meta"), result)
    return each(lambda part: empty_like(part, device), _layouts[key])


def empty_like(value, device):
    if not isinstance(value, Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=device)


def _describe(value):
    return (value.shape, value.stride(), value.dtype) if isinstance(value, Tensor) else value


def _zeros_on_host(value):
    return empty_like(value, "cpu").zero_() if isinstance(value, Tensor) else on_host(value)
