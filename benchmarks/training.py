"""Training beside its baselines, with one thread a rank: `python -m benchmarks.training DATA`

The first table times the step alone. The second has what `train` itself logs, with its loader.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import typer

from benchmarks.step import Contender, race
from pipeline.artifacts.metrics import Line, read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.runtime.torchrun import torchrun_command

_FP32, _PLAIN = "train.precision=fp32", "method.name=plain"
STEPS: dict[str, Contender] = {
    "The published step, fp32": (True, "cifar10-ncat"),
    "NCAT": (False, "cifar10-ncat"),
    "NCAT, fp32": (False, "cifar10-ncat", _FP32),
    "Plain training": (False, "cifar10-ncat", _PLAIN),
    "Plain training, fp32": (False, "cifar10-ncat", _PLAIN, _FP32),
}
# The steps between two lines of each recipe's log.
RUNS = {"cifar10-ncat": 2, "cifar10-small": 30}


def logged_lines(data: Path, recipe: str, ranks: int) -> list[Line]:
    """Three lines of the log. The one before them is left out, as the step warms up in it."""
    with tempfile.TemporaryDirectory() as out:
        start = torchrun_command(ranks) if ranks > 1 else [sys.executable]
        words = [f"train.steps={4 * RUNS[recipe]}", f"train.log_every={RUNS[recipe]}"]
        words += ["data.validation_images=0", f"--data={data}", f"--out={out}"]
        command = [*start, "-m", "pipeline", "train", recipe, *words]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return read_metrics(RunFolder(Path(out)).metrics)[1:]


def main(data: Path, rounds: int = 3) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    speeds = race(STEPS, rounds, steps=2)
    published = next(iter(speeds.values()))
    print(
        "| ResNet-18, batch 64 | Images a second | Times the published step |\n"
        + "| --- " * 3
        + "|"
    )
    for name, speed in speeds.items():
        print(f"| {name} | {speed:,.1f} | {speed / published:.2f} |", flush=True)

    rows = ["\n| `train` | Ranks | Images a second | Waiting for data |", "| --- " * 4 + "|"]
    for recipe in RUNS:
        for ranks in (1, 2):
            lines = logged_lines(data, recipe, ranks)
            speed = median(line["images_per_second"] for line in lines)
            waiting = median(line["data_wait"] for line in lines)
            rows.append(f"| `{recipe}` | {ranks} | {speed:,.1f} | {waiting:.2%} |")
    print("\n".join(rows))


if __name__ == "__main__":
    typer.run(main)
