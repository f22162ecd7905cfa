"""One worker of an evaluation. Workers meet only in the folder, so none waits on a connection."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.artifacts.evaluations import EvaluationFolder
from pipeline.artifacts.files import remove_partial_files
from pipeline.evaluation.chunk import score_chunk
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.planning import Job
from pipeline.runtime.progress import progress
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World


def run_shard(
    job: Job, folder: EvaluationFolder, shard: tuple[int, int], world: World, stop: StopRequest
) -> None:
    """In a folder that has adopted the plan, work until the shard is done, by any rank."""
    plan = job.plan
    chunks, threats = range(shard[0], plan.chunks, shard[1]), len(plan.attacks)
    for index in sorted(set(chunks) - set(folder.missing(chunks))):
        folder.read_chunk(plan, index)  # Refuse a foreign chunk now, not after hours of work.
    base = EvaluationFolder(Path(plan.deepens.source)) if plan.deepens else None
    read_earlier = base and partial(
        base.read_chunk, base.plan(), adversarials=plan.save_adversarials
    )

    def done() -> int:
        return (len(chunks) - len(folder.missing(chunks))) * threats

    in_flight = 0
    with (
        evaluating(job.model, job.device, stop.check) as model,
        progress("Attack", done(), len(chunks) * threats, visible=world.is_main) as update,
    ):

        def after_threat() -> None:
            nonlocal in_flight
            in_flight = (in_flight + 1) % threats
            if in_flight:
                update(done() + in_flight, "")

        for index in _take_chunks(folder, chunks, world, stop):
            earlier = read_earlier(index) if read_earlier else None
            images, labels = job.test_images(plan.span(index))
            folder.write_chunk(
                score_chunk(
                    model, images, labels, plan, index, job.yardstick, earlier, after_threat
                )
            )
            update(done(), "")


def _take_chunks(
    folder: EvaluationFolder, chunks: range, world: World, stop: StopRequest
) -> Iterator[int]:
    """This rank's own chunks, then any that nobody holds, until none is missing.

    The locks only save work: a chunk done twice gives the same file.
    """
    own = chunks[world.rank :: world.size]
    order = [*own, *(index for index in reversed(chunks) if index not in own)]
    while missing := folder.missing(order):
        for index in missing:
            stop.check()
            path = folder.chunk_file(index)
            try:
                held = FileLock(path.with_name(f".{path.stem}.lock")).acquire(blocking=False)
            except Timeout:
                continue
            with held:
                if not path.exists():
                    remove_partial_files(folder.chunks, path.name)
                    yield index
        if folder.missing(order):
            time.sleep(0.2)
