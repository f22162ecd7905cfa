"""One worker of an evaluation. Workers meet only in the folder, so none waits on a connection."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import Timeout

from pipeline.artifacts.evaluations import EvaluationFolder
from pipeline.artifacts.files import remove_partial_files
from pipeline.artifacts.locks import lease, locked
from pipeline.evaluation.chunk import ChunkScorer
from pipeline.evaluation.gradients import check_gradients
from pipeline.evaluation.jobs import Job
from pipeline.evaluation.metered import Metered, evaluating
from pipeline.runtime.progress import progress
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import World

# A chunk's state is saved after each attack, unless it was saved this recently.
SECONDS_BETWEEN_SAVES = 10


def run_shard(
    job: Job, folder: EvaluationFolder, shard: tuple[int, int], world: World, stop: StopRequest
) -> None:
    """In a folder that has adopted the plan, work until the shard is done, by any rank."""
    plan = job.plan
    chunks, threats = range(shard[0], plan.chunks, shard[1]), len(plan.threats)
    for index in sorted(set(chunks) - set(folder.missing(chunks))):
        folder.read_chunk(plan, index)  # Refuse a foreign chunk now, not after hours of work.

    def done() -> int:
        return (len(chunks) - len(folder.missing(chunks))) * threats

    with (
        evaluating(job.model, job.device, stop.check) as model,
        progress("Attack", done(), len(chunks) * threats, visible=world.is_main) as update,
    ):
        if not folder.gradients_file.exists():
            checked = [job.searches[name].threat for name in plan.radii]
            check = check_gradients(model, job.first_images, checked, plan.batch_size)
            with locked(folder.path, patience=600):
                check.write(folder.gradients_file)
        for index in _take_chunks(folder, chunks, world, stop):
            _do_chunk(job, folder, model, index, lambda finished: update(done() + finished, ""))
            update(done(), "")


def _do_chunk(
    job: Job, folder: EvaluationFolder, model: Metered, index: int, show: Callable[[int], None]
) -> None:
    plan, earlier = job.plan, None
    if plan.deepens:
        base = EvaluationFolder(Path(plan.deepens.source))
        earlier = base.read_chunk(base.plan(), index, adversarials=plan.save_adversarials)
    scorer = ChunkScorer(model, *job.test_images(plan.span(index)), plan, index, earlier)
    if folder.chunk_file(index, begun=True).exists():
        scorer.restore(folder.read_chunk(plan, index, adversarials=True, begun=True))
    last_save, shown = time.monotonic(), 0

    def at_pause(columns_done: int) -> None:
        nonlocal last_save, shown
        if columns_done > shown:
            show(shown := columns_done)
        if time.monotonic() - last_save >= SECONDS_BETWEEN_SAVES:
            folder.write_chunk(scorer.state(), begun=True)
            last_save = time.monotonic()

    folder.write_chunk(scorer.score(job.searches, at_pause))
    folder.chunk_file(index, begun=True).unlink(missing_ok=True)


def _take_chunks(
    folder: EvaluationFolder, chunks: range, world: World, stop: StopRequest
) -> Iterator[int]:
    """This rank's own chunks, then any that nobody holds, until none is missing.

    The locks only save work: a chunk done twice gives the same file.
    """
    own = chunks[world.rank :: world.size]
    order = [*own, *(index for index in reversed(chunks) if index not in own)]
    # Each lease is made once, since it frees a dead node's chunk by watching it for a while.
    leases = {index: lease(folder.chunks / f".{index:05d}.lease.lock") for index in order}
    while missing := folder.missing(order):
        for index in missing:
            stop.check()
            try:
                held = leases[index].acquire(blocking=False)
            except Timeout:
                continue
            with held:
                if not (path := folder.chunk_file(index)).exists():
                    remove_partial_files(folder.chunks, f"{path.stem}.*")
                    yield index
        if folder.missing(order):
            time.sleep(0.2)
