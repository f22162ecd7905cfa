import logging
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.aggregate import aggregate
from pipeline.runtime.faults import out_of_memory_explained
from pipeline.runtime.stopping import stop_requests

log = logging.getLogger(__name__)


def evaluate(
    run: options.Run = None,
    model: options.OutsideModel = None,
    data: options.TestData = None,
    out: options.EvaluationOut = None,
    suite: options.Suite = "standard",
    images: options.Images = None,
    threats: options.Threats = None,
    ppgd: options.Ppgd = False,
    ppgd_network: options.PpgdNetwork = None,
    ppgd_bound: options.PpgdBound = None,
    weights: options.Weights = None,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Do one share, counted from 0.")
    ] = "0/1",
    save_adversarials: options.SaveAdversarials = False,
    deepen: options.Deepen = None,
    seed: options.Seed = 0,
    chunk_size: options.ChunkSize = None,
    batch_size: options.BatchSize = None,
    curve_images: options.CurveImages = None,
) -> None:
    """Measure clean, per-threat and union accuracy, or continue doing so."""
    from pipeline.config.evaluation import parse_shard

    share = parse_shard(shard)
    request = options.make_request(locals())
    with (
        stop_requests() as stop,
        out_of_memory_explained("Use another --out and a smaller --batch-size."),
    ):
        from pipeline.evaluation.pinning import join_job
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
        run_shard(job, folder, share, world, stop)
    if not world.is_main:
        return
    if missing := folder.missing(range(plan.chunks)):
        log.info(f"Shard {shard} is done. Other shards have {len(missing)} chunk(s) to go.")
    else:
        aggregate(folder.path)
