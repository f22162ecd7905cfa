import logging
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.aggregate import aggregate
from pipeline.config.evaluation import parse_shard
from pipeline.evaluation.request import Request
from pipeline.runtime.faults import out_of_memory_explained
from pipeline.runtime.stopping import stop_requests

log = logging.getLogger(__name__)


@options.with_request()
def evaluate(
    request: Request,
    out: options.EvaluationOut = None,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Do shard I of N, counted from 0.")
    ] = "0/1",
) -> None:
    """Measure clean, per-threat and union accuracy, or continue doing so."""
    part = parse_shard(shard)
    with (
        stop_requests() as stop,
        out_of_memory_explained("Use another --out and a smaller --batch-size."),
    ):
        from pipeline.evaluation.joining import join_job
        from pipeline.evaluation.worker import run_shard
        from pipeline.runtime.tuning import tune_process
        from pipeline.runtime.world import World

        world = World.from_environment()
        tune_process(world.device)
        job, folder = join_job(request, out, world.device)
        plan = job.plan
        if world.is_main:
            log.info(
                f"Evaluating {plan.model.name} with the {plan.suite_name} suite in {folder.path}."
            )
            if plan.chunks < part[1] * world.size:
                log.info("Some workers have no chunk to do. A smaller --chunk-size makes more.")
        run_shard(job, folder, part, world, stop)
    if not world.is_main:
        return
    if missing := folder.missing(range(plan.chunks)):
        log.info(f"Shard {shard} is done. Other shards have {len(missing)} chunk(s) to go.")
    else:
        aggregate(folder.path)
