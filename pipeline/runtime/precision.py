"""Which precision the network runs in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from pipeline.config.recipe import Precision
from pipeline.errors import InputError
from pipeline.runtime.world import World

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def fast_precisions(device: torch.device) -> list[Precision]:
    """What the device has in hardware, fastest first. An emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        has_bf16, has_fp16 = torch.cuda.is_bf16_supported(including_emulation=False), major >= 7
    else:
        features = torch.cpu.get_capabilities()
        has_bf16, has_fp16 = bool(features.get("avx512_bf16") or features.get("amx_bf16")), False
    present: dict[Precision, bool] = {"bf16": has_bf16, "fp16": has_fp16, "fp32": True}
    return [name for name, is_present in present.items() if is_present]


def choose_precision(setting: str, world: World) -> str:
    """The setting itself or, for `auto`, the fastest precision that every rank has."""
    offers = world.gather(fast_precisions(world.device))
    common = [name for name in offers[0] if all(name in offer for offer in offers)]
    if setting == "bf16" and world.device.type == "cuda" and setting not in common:
        raise InputError("train.precision=bf16, but a GPU here has no bf16. Use fp16 or auto.")
    return common[0] if setting == "auto" else setting


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """Turn off autocast and TF32, and use cuDNN algorithms that always give the same result."""
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    operations = (
        backends.cuda.matmul,
        cudnn.conv,
        cudnn.rnn,
        onednn.matmul,
        onednn.conv,
        onednn.rnn,
    )
    wanted: list[tuple[Any, str, Any]] = [
        (operation, "fp32_precision", "ieee") for operation in operations
    ]
    wanted += [(cudnn, "benchmark", False), (cudnn, "deterministic", True)]
    with ExitStack() as restore, torch.autocast(device.type, enabled=False):
        for owner, name, _ in wanted:
            restore.callback(setattr, owner, name, getattr(owner, name))
        # Torch has older flags for the same settings, and raises when one is read while the two
        # kinds disagree. `cudnn.flags()` reads them, so they are kept in step where they were so.
        with suppress(RuntimeError):
            restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            restore.callback(
                torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
            )
            torch.set_float32_matmul_precision("highest")
        for owner, name, value in wanted:
            setattr(owner, name, value)
        yield
