"""How long an evaluation takes on idle cores, and on cores that other programs keep busy.

python -m benchmarks.busy_cores RUN [--images 30]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import typer

SETTINGS = {
    "one thread": {"OMP_NUM_THREADS": "1"},
    "our default": {},
    "OpenMP's default": {"GOMP_SPINCOUNT": "300000"},
}


def seconds_to_evaluate(run: Path, images: int, variables: dict[str, str]) -> float:
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "pipeline", "evaluate", str(run), "--suite=fast"]
        started = time.perf_counter()
        subprocess.run(
            [*command, f"--images={images}", f"--out={out}"],
            env=environment | variables | {"CUDA_VISIBLE_DEVICES": ""},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - started


def main(run: Path, images: int = 30) -> None:
    for busy in (0, len(os.sched_getaffinity(0))):
        with ExitStack() as programs:
            for _ in range(busy):
                loop = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                programs.callback(programs.enter_context(loop).kill)
            seconds = {
                name: seconds_to_evaluate(run, images, each) for name, each in SETTINGS.items()
            }
        for name, taken in seconds.items():
            ratio = taken / seconds["one thread"]
            print(f"{busy} busy core(s), {name}: {taken:.1f} s, {ratio:.2f}× one thread's time")


if __name__ == "__main__":
    typer.run(main)
