"""The simulated GPUs' kernels, as a dispatch mode.

An operation first goes through PyTorch's own CUDA code, whose launches do nothing. So the checks of
devices and types, the outputs' strides and the number of launches are the real ones. The CPU then
computes the values: at once or, during a capture, at every replay.
"""

import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.simulated_gpu import libraries, runtime
from tests.simulated_gpu.host import PRODUCTS, compute, each, on_host, tensors_in

# These launch no kernel, so PyTorch's own code does all that they need.
_NATIVE = {
    *("empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided", "resize_", "set_"),
    *("_local_scalar_dense", "_unsafe_view", "record_stream", "_pin_memory", "is_pinned"),
}
_COPIES = {"copy_", "_to_copy", "_foreach_copy_"}


@dataclass
class Kernel:
    """One operation, with its tensors as bare addresses and its numbers as they were."""

    operation: torch._ops.OpOverload
    args: tuple
    kwargs: dict
    generator: torch.Generator | None
    outputs: object = None
    error: float = 0

    def run(self):
        self.write(compute(self.operation, self.args, self.kwargs, self.generator))

    def write(self, result):
        for output, value in zip(_parts(self.outputs), _parts(result), strict=True):
            # Some outputs are inputs that were changed in place, and some only a GPU fills in.
            if not (isinstance(output, Tensor) and isinstance(value, Tensor)):
                continue
            if value.data_ptr() != output.data_ptr() and value.numel() == output.numel():
                output.copy_(value.view_as(output))
            if self.error:
                output.mul_(1 + self.error)


class Kernels(TorchDispatchMode):
    supports_higher_order_operators = True
    record = None  # The kernels of the graph that is being captured.
    are_free = False

    @classmethod
    def ignore_compile_internals(cls):
        """Under a mode that does not, Dynamo leaves every function as it is."""
        return runtime.hardware.compiler != "skips"

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        device = _gpu_of(args, kwargs)
        is_fake = torch._C._meta_in_tls_dispatch_include() or any(
            kind not in (Tensor, torch.nn.Parameter) for kind in types
        )
        if device is None or is_fake:
            return operation(*args, **kwargs)
        if operation.namespace == "c10d" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(f"The collective {operation} cannot be captured.")
        if operation.namespace != "aten":
            return operation(*args, **kwargs)
        if torch.is_inference_mode_enabled() and operation._can_decompose():
            with self:  # Elsewhere autograd has split it up already.
                return operation.decompose(*args, **kwargs)
        name = operation.overloadpacket.__name__
        if name in _NATIVE or operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        before = runtime.all_launches()
        run = _capture if torch.cuda.is_current_stream_capturing() else _run
        outputs = run(operation, name, args, kwargs, device)
        runtime.operations[name] += runtime.all_launches() - before
        return outputs


def _run(operation, name, args, kwargs, device):
    generator = _generator_of(operation, args, kwargs, device)
    if (waits := libraries.waits_of(name, args)) is None:
        offset = generator and generator.get_offset()
        with runtime.dry_run():
            outputs = operation(*args, **kwargs)
        if generator:
            generator.set_offset(offset)
        Kernel(operation, *each(on_host, (args, kwargs)), generator, each(on_host, outputs)).run()
        return outputs
    libraries.launch(operation, args, waits)
    result = compute(operation, *each(on_host, (args, kwargs)), generator)
    if operation._schema.is_mutable:
        return kwargs.get("out", args[0])
    outputs = each(lambda part: libraries.empty_like(part, device), result)
    Kernel(operation, (), {}, None, each(on_host, outputs)).write(result)
    return outputs


def _capture(operation, name, args, kwargs, device):
    hardware = runtime.hardware
    is_faulty = name in PRODUCTS and hardware.faulty_gpu in (-1, device.index)
    if is_faulty and hardware.capture == "raises":
        torch.cuda.synchronize()  # This spoils the capture, as a library's forbidden call would.
    if (waits := libraries.waits_of(name, args)) is None:
        outputs = operation(*args, **kwargs)
    else:
        libraries.launch(operation, args, waits)
        outputs = libraries.empty_outputs(operation, args, kwargs, device)

    def frozen(value):
        """A scalar on the CPU goes into the launch by value. A copy reads pinned memory anew."""
        is_scalar = isinstance(value, Tensor) and value.is_cpu and name not in _COPIES
        return value.clone() if is_scalar else on_host(value)

    generator = _generator_of(operation, args, kwargs, device)
    error = 0.25 if is_faulty and hardware.capture == "wrong" else 0
    Kernels.record.append(
        Kernel(operation, *each(frozen, (args, kwargs)), generator, each(on_host, outputs), error)
    )
    return outputs


def _gpu_of(args, kwargs):
    target = kwargs.get("device")
    if target is not None and target.type == "cuda":
        return target if target.index is not None else torch.device(torch.cuda.current_device())
    return next((tensor.device for tensor in tensors_in((args, kwargs)) if tensor.is_cuda), None)


def _generator_of(operation, args, kwargs, device):
    if torch.Tag.nondeterministic_seeded not in operation.tags:
        return None
    given = (value for value in (*args, *kwargs.values()) if isinstance(value, torch.Generator))
    return next(given, torch.cuda.default_generators[device.index])


def _parts(outputs):
    return outputs if isinstance(outputs, tuple | list) else [outputs]


@contextmanager
def free_kernels():
    """Kernels and replays compute nothing, so the block's time is the host's part alone.

    PyTorch's own CUDA code runs with no Python in between. Only the calls of libraries are
    answered from Python, with empty tensors. Every value is meaningless afterwards.
    """

    def answer(operation, *args, **kwargs):
        runtime.library.cudaLaunchKernel()
        return libraries.empty_outputs(operation, args, kwargs, _gpu_of(args, kwargs))

    with _disable_current_modes(), torch.library._scoped_library("aten", "IMPL") as overrides:
        for name in libraries.WITHOUT_WAITING:
            packet = getattr(torch.ops.aten, name)
            operation = packet.stable if name == "sort" else packet.default
            with warnings.catch_warnings(action="ignore"):  # That a kernel is being replaced.
                overrides.impl(operation, partial(answer, operation), "CUDA")
        Kernels.are_free = True
        try:
            yield
        finally:
            Kernels.are_free = False
