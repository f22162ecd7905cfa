"""The cost of finding shared images, by the number of files: `python -m benchmarks.copies`.

It covers all the steps: the digest of each 16×16 PNG file, the search for copies among the splits,
a run's record of its images, and an evaluation's check against that record.
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.made_up import random_splits, write_folder


def measure(root: Path) -> tuple[float, float]:
    """CPU seconds, and the megabytes by which the process's memory grew at its peak."""
    import psutil

    from pipeline.artifacts.seen import SeenImages
    from pipeline.data.contents import make_contents
    from pipeline.data.seen import check_unseen
    from pipeline.data.sources.folder import Folder

    before, started = psutil.Process().memory_info().rss, time.process_time()
    dataset = make_contents(Folder().read(root)).in_memory()
    seen = SeenImages.of([dataset.digests("train")], [dataset.digests("validation")], {})
    check_unseen(seen, dataset)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return time.process_time() - started, (peak - before) / 1e6


def main() -> None:
    for files in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            write_folder(
                Path(folder), random_splits(files * 9 // 10, files // 10, (16, 16, 3), 100)
            )
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                seconds, megabytes = fresh.submit(measure, Path(folder)).result()
        print(f"{files:,} files: {seconds:.1f} CPU seconds, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
