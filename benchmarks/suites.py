"""`fast` beside a reference suite, on the same images, in one process.

python -m benchmarks.suites FOLDER [--reference standard] ARGUMENTS OF `evaluate`...
"""

import argparse
import time
from pathlib import Path

import pipeline.evaluation.worker  # noqa: F401  Imported now, so that neither suite's time has it.
from pipeline.artifacts.evaluations import EvaluationFolder
from pipeline.cli import app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, help="a new folder for both evaluations")
    parser.add_argument("--reference", default="apgd")
    arguments, words = parser.parse_known_args()
    arguments.folder.mkdir(parents=True)

    costs = {}
    for suite in ("fast", arguments.reference):
        folder, started = EvaluationFolder(arguments.folder / suite), time.perf_counter()
        app(["evaluate", *words, f"--suite={suite}", f"--out={folder.path}"], standalone_mode=False)
        seconds, results = time.perf_counter() - started, folder.results()
        costs[suite] = (results.passes.forward + results.passes.backward) / results.images, seconds
    for suite, (passes, seconds) in costs.items():
        print(f"{suite}: {passes:,.0f} passes an image, {seconds:,.1f} s")
    passes, seconds = (slow / fast for fast, slow in zip(*costs.values(), strict=True))
    print(f"fast takes 1/{passes:.1f} of the passes and 1/{seconds:.1f} of the time")


if __name__ == "__main__":
    main()
