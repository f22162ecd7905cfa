"""`prepare` beside just reading each source: `python -m benchmarks.prepare [SOURCE]... --scale N`.

Each side is a process of its own, timed by CPU time, on random images in the source's layout. The
reader is torchvision's, `datasets` or NumPy, and it delivers every image once, with torch loaded.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.made_up import WRITERS, random_splits

# The usual numbers of training and test images, their shape, and the number of classes.
_CIFAR = 50_000, 10_000, (32, 32, 3), 100
_USUAL = {
    "svhn": (73_257, 26_032, (32, 32, 3), 10),
    "mnist": (60_000, 10_000, (28, 28), 10),
    "tiny-imagenet": (100_000, 10_000, (64, 64, 3), 200),
}


def measure(*words: object) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of `python -m` with these words."""
    process = subprocess.Popen([sys.executable, "-m", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main(sources: Annotated[list[str] | None, typer.Argument()] = None, scale: float = 1) -> None:
    for source in sources or WRITERS:
        train, test, shape, classes = _USUAL.get(source, _CIFAR)
        train, test = round(scale * train), round(scale * test)
        with tempfile.TemporaryDirectory() as folder:
            root, out = Path(folder, "source"), Path(folder, "store")
            WRITERS[source](root, random_splits(train, test, shape, classes))
            reading, _ = measure("benchmarks.readers", source, root)
            ours, _ = measure("pipeline", "prepare", source, "--source", root, "--out", out)
        print(
            f"{source}, {train + test:,} images: reading {reading:.1f} s, prepare {ours:.1f} s: "
            f"{ours / reading:.2f}×",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
