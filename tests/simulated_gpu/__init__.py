"""Simulated GPUs, on which the product's CUDA branches run with no change and no GPU.

    run(*words, ranks=2, env=environment(gpus=2))    # a command, through tests.support.run
    call(function, argument, ranks=2)                # a function; returns each rank's result
    @simulated(capability=75)                        # a whole test
    python -m tests.simulated_gpu gpus=1 ncat-pipeline train ...    # from a shell

The keywords are those of `Hardware`. Code that runs on the GPUs can import `counting` and
`contexts` from `runtime`, and `free_kernels` from `kernels`. Nothing is asynchronous, so races do
not show, and neither do the speed and the behaviour of cuDNN, cuBLAS, NCCL and Triton.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import asdict
from functools import cache, wraps
from pathlib import Path
from unittest import SkipTest

from pipeline.runtime.torchrun import torchrun_command
from tests.simulated_gpu.hardware import VARIABLE, Hardware

SUMMARY = "Simulated GPUs: "
_HERE = Path(__file__).parent


def environment(**settings):
    """The variables that put a process on simulated GPUs. It skips the test if they cannot be."""
    hardware = Hardware(**settings)
    paths = [_HERE / "startup", _HERE.parents[1], os.environ.get("PYTHONPATH")]
    return {
        VARIABLE: json.dumps(asdict(hardware)),
        "LD_PRELOAD": str(Path(_built().name, "runtime.so")),
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(hardware.gpus))),
    }


def summaries(printed):
    """Each rank's contexts and counts, from what a command printed."""
    lines = (line.partition(SUMMARY)[2] for line in printed.splitlines() if SUMMARY in line)
    return sorted(map(json.loads, lines), key=lambda summary: summary["rank"])


def call(function, *args, ranks=1, **settings):
    """Call a module's function in a new process for each rank, and return the ranks' results."""
    return _call(function, args, {}, ranks, settings)


def simulated(ranks=1, **settings):
    """Decorate a test to run on simulated GPUs. Its fixtures are pickled, as paths can be."""

    def decorate(test):
        if VARIABLE in os.environ:
            return test

        @wraps(test)
        def in_new_processes(**fixtures):
            _call(test, (), fixtures, ranks, settings)

        return in_new_processes

    return decorate


def _call(function, args, kwargs, ranks, settings):
    launcher = torchrun_command(ranks) if ranks > 1 else [sys.executable]
    name = f"{function.__module__}:{function.__qualname__}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "arguments").write_bytes(pickle.dumps((args, kwargs)))
        done = subprocess.run(
            [*launcher, "-m", "tests.simulated_gpu.worker", name, folder],
            env=os.environ | environment(**settings),
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=900,
        )
        print(done.stdout, end="")
        assert done.returncode == 0, done.stdout
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(ranks)]


@cache
def _built():
    """A temporary folder with the compiled runtime, which lasts as long as this process."""
    packages = Path(sysconfig.get_path("purelib"))
    headers = [packages / "nvidia/cu13/include", packages / "triton/backends/nvidia/include"]
    if not all(path.is_dir() for path in headers):
        raise SkipTest("simulated GPUs need a PyTorch that was built for CUDA 13")
    if not shutil.which("gcc"):
        raise SkipTest("simulated GPUs need gcc")
    folder = tempfile.TemporaryDirectory()
    # Under the driver's name, it also answers those who open the driver themselves.
    options = ["-shared", "-fPIC", "-O1", "-Wl,-soname,libcuda.so.1"]
    options += [f"-I{path}" for path in headers]
    target = Path(folder.name, "runtime.so")
    subprocess.run(["gcc", *options, _HERE / "runtime.c", "-o", target], check=True)
    return folder
