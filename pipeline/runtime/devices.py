"""Choosing this process's device. A GPU that cannot be used is an error, never a slow CPU run."""

import os
import re
import shutil
import socket
import subprocess
import warnings

import torch

from pipeline.errors import InputError, PipelineError

_OTHER_BUILD = (
    "Install a PyTorch that suits the driver and the card: run `./install.sh --torch auto` on "
    "this machine, or see docs/install.md."
)
_CPU = "To run on the CPU instead, set CUDA_VISIBLE_DEVICES to nothing."


def choose_device(*, require_gpu: bool = False) -> torch.device:
    """Return this rank's own GPU once it has run a kernel, or the CPU if there are no GPUs."""
    with warnings.catch_warnings(action="ignore"):  # Our error repeats what PyTorch warns of.
        if torch.cuda.is_available():
            return _working_gpu(int(os.environ.get("LOCAL_RANK", 0)))
        reason = _why_unavailable()
    if require_gpu or _has_gpus(reason):
        message = (
            f"GPUs are expected on {socket.gethostname()}, but PyTorch sees none ({reason}). "
            f"{_installation()} {_OTHER_BUILD}"
        )
        raise PipelineError(message if require_gpu else f"{message} {_CPU}")
    return torch.device("cpu")


def _working_gpu(index: int) -> torch.device:
    if index >= (count := torch.cuda.device_count()):
        raise InputError(
            f"This node has more ranks than its {count} GPU(s). Start one rank for each GPU. {_CPU}"
        )
    device = torch.device("cuda", index)
    try:
        torch.cuda.set_device(device)
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        cause, way_out = _first_sentence(error), "Check with nvidia-smi that it works and is free."
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(device)
            cause = f"the card is sm_{major}{minor}, and this build has kernels for " + ", ".join(
                torch.cuda.get_arch_list()
            )
            way_out = _OTHER_BUILD
        raise PipelineError(
            f"PyTorch cannot use GPU {index} of {socket.gethostname()} ({cause}). "
            f"{_installation()} {way_out} {_CPU}"
        ) from None
    return device


def _why_unavailable() -> str:
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # A build without CUDA raises the second.
        return _first_sentence(error)
    return "it gives no reason"


def _has_gpus(reason: str) -> bool:
    """Whether there are GPUs that the user has not hidden. SLURM sets the variable for a job's."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return bool(re.match(r"\s*(\d|GPU-|MIG-)", visible))
    if listing := _nvidia_smi():
        # After a driver update, the cards cannot be listed until the machine restarts.
        return listing.returncode == 0 or "mismatch" in listing.stdout
    return "too old" in reason


def _installation() -> str:
    build = f"PyTorch is {torch.__version__}"
    if listing := _nvidia_smi():
        lines = dict.fromkeys(listing.stdout.strip().splitlines())
        return f"{build}, and nvidia-smi gives this card and driver: {'; '.join(lines)}."
    return f"{build}."


def _nvidia_smi() -> subprocess.CompletedProcess[str] | None:
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def _first_sentence(error: Exception) -> str:
    return re.split(r"\. |\n", str(error))[0].rstrip(".")
