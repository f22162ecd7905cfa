"""Computing a CUDA operation's values with the CPU's kernels, in the GPU's own memory."""

from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from tests.simulated_gpu.runtime import hardware

aten = torch.ops.aten
CPU = torch.device("cpu")
PRODUCTS = {"convolution", "convolution_backward", "mm", "bmm", "addmm", "baddbmm", "dot", "mv"}
_ROUNDING = torch.Generator()


def each(function, value):
    """Apply the function to everything in nested arguments. torch's tree_map is much slower."""
    if type(value) in (list, tuple):
        return type(value)(each(function, part) for part in value)
    if type(value) is dict:
        return {name: each(function, part) for name, part in value.items()}
    return function(value)


def tensors_in(value):
    found = []
    each(found.append, value)
    return [part for part in found if isinstance(part, Tensor)]


def on_host(value):
    """A GPU's tensor as a CPU tensor at the same address. It does not keep the memory alive."""
    if isinstance(value, torch.device):
        return CPU
    if isinstance(value, torch.Generator):
        return None
    if not (isinstance(value, Tensor) and value.is_cuda):
        return value
    if not value.numel():
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=CPU)
    memory = value.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CPU, memory.nbytes())
    alias = torch.empty(0, dtype=value.dtype, device=CPU)
    return alias.set_(memory, value.storage_offset(), value.shape, value.stride())


def compute(operation, args, kwargs, generator=None):
    """The result for arguments on the host. A random operation draws from the CUDA generator."""
    name = operation.overloadpacket.__name__
    if name in PRODUCTS and "out" not in kwargs:
        return _product(operation, args, kwargs)
    with _drawing_from(generator) if generator else nullcontext():
        return _WITHOUT_CPU_KERNEL.get(name, operation)(*args, **kwargs)


def _product(operation, args, kwargs):
    """In float32 at least, as a CPU without bf16 and fp16 would be a hundred times slower."""
    dtype = args[0].dtype
    if any(tensor.dtype != dtype for tensor in tensors_in(args)):
        raise RuntimeError(f"Expected all tensors to have the same type, in {operation}")
    result = operation(*each(_cast_to(torch.promote_types(dtype, torch.float32)), args), **kwargs)
    if operation is aten.convolution_backward.default and not hardware.deterministic:
        for gradient in tensors_in(result):
            gradient *= 1 + 1e-6 * torch.randn(gradient.shape, generator=_ROUNDING)
    return each(_cast_to(dtype), result)


def _cast_to(dtype):
    return lambda value: value.to(dtype) if isinstance(value, Tensor) else value


@contextmanager
def _drawing_from(generator):
    """As on a GPU, the numbers follow from the generator's seed and its moving offset."""
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)))
        yield


def _batch_norm(*args):
    return *aten.native_batch_norm(*args), torch.empty(0, dtype=torch.uint8)


def _batch_norm_backward(inputs, gradient, weight, *rest):
    *statistics, epsilon, _ = rest
    return aten.native_batch_norm_backward(
        gradient, inputs, weight, *statistics, True, epsilon, [True] * 3
    )


def _widening(softmax):
    return lambda logits, dim, widen: softmax(logits.float() if widen else logits, dim, False)


def _narrowing(backward):
    return lambda gradient, output, dim, _: backward(gradient, output, dim, gradient.dtype)


_WITHOUT_CPU_KERNEL = {
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "_softmax": _widening(aten._softmax),
    "_log_softmax": _widening(aten._log_softmax),
    "_softmax_backward_data": _narrowing(aten._softmax_backward_data),
    "_log_softmax_backward_data": _narrowing(aten._log_softmax_backward_data),
}
