"""The speed that `train` itself reports, beside its baselines: `python -m benchmarks.training DATA`

Each rank has one thread. The contenders take turns, so that all meet the same machine.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import typer

from benchmarks.step import seconds_for
from pipeline.artifacts.metrics import Line, read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.runtime.torchrun import torchrun_command

_RESNET = ("cifar10-ncat", "train.steps=12", "train.log_every=4")
_SMALL = ("cifar10-small", "train.steps=120", "train.log_every=40")
_FP32, _PLAIN = "train.precision=fp32", "method.name=plain"
PUBLISHED = "ResNet-18, the published step"
# The ranks, and the recipe with its overrides.
RUNS = {
    "ResNet-18": (1, _RESNET),
    "ResNet-18, fp32": (1, (*_RESNET, _FP32)),
    "ResNet-18, plain": (1, (*_RESNET, _PLAIN)),
    "ResNet-18, plain, fp32": (1, (*_RESNET, _PLAIN, _FP32)),
    "ResNet-18, two ranks": (2, _RESNET),
    "Small": (1, _SMALL),
    "Small, two ranks": (2, _SMALL),
}
BASELINES = {
    "ResNet-18": PUBLISHED,
    "ResNet-18, fp32": PUBLISHED,
    "ResNet-18, plain": "ResNet-18",
    "ResNet-18, plain, fp32": "ResNet-18, fp32",
    "ResNet-18, two ranks": "ResNet-18",
    "Small, two ranks": "Small",
}


def logged_lines(data: Path, ranks: int, recipe: tuple[str, ...]) -> list[Line]:
    """Without the first, in which the step warms up."""
    with tempfile.TemporaryDirectory() as out:
        start = torchrun_command(ranks) if ranks > 1 else [sys.executable]
        words = [*recipe, "data.validation_images=0", f"--data={data}", f"--out={out}"]
        subprocess.run([*start, "-m", "pipeline", "train", *words], check=True, stdout=sys.stderr)
        return read_metrics(RunFolder(Path(out)).metrics)[1:]


def main(data: Path, rounds: int = 3) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    speeds, waits = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as published:
        for _ in range(rounds):
            turns = [published.submit(seconds_for, 2, "published", _RESNET[0]) for _ in range(3)]
            speeds[PUBLISHED] += [2 * 64 / turn.result() for turn in turns[1:]]
            for name, run in RUNS.items():
                for line in logged_lines(data, *run):
                    speeds[name].append(line["images_per_second"])
                    waits[name].append(line["data_wait"])
    print("| Run | Images a second | Baseline | Ratio | Waiting for data |\n" + "| --- " * 5 + "|")
    for name, timed in speeds.items():
        baseline = BASELINES.get(name, "")
        ratio = f"{median(timed) / median(speeds[baseline]):.2f}" if baseline else ""
        wait = f"{median(waits[name]):.2%}" if name in RUNS else ""
        print(f"| {name} | {median(timed):,.1f} | {baseline} | {ratio} | {wait} |")


if __name__ == "__main__":
    typer.run(main)
