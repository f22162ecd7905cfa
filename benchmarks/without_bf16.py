"""The small recipes on a CPU that is held to AVX2: `python -m benchmarks.without_bf16`

The libraries read these variables when they start, so they hold in the processes that are timed.
"""

import os

import typer

from benchmarks.step import race
from pipeline.recipes.loading import load_recipe

AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def main(rounds: int = 5) -> None:
    os.environ |= AVX2 | {"OMP_NUM_THREADS": "1"}
    names = ("cifar10-small", "cifar10-small-best")
    speeds = race({name: (False, name, "train.precision=fp32") for name in names}, rounds, steps=4)
    times = {name: load_recipe(name).train.epochs / speed for name, speed in speeds.items()}
    for name, speed in speeds.items():
        print(f"{name}: {speed:,.0f} images/s; its run takes {times[name] / times[names[0]]:.2f}×")


if __name__ == "__main__":
    typer.run(main)
