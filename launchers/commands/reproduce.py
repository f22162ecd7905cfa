import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

from launchers.commands.queueing import ClusterName, DryRun, Nodes, Shards, launch
from pipeline.cli import options
from pipeline.cli.app import path_option
from pipeline.config.documents import check
from pipeline.evaluation.request import Request

log = logging.getLogger("pipeline.reproduce")


@options.with_request(only=("images", "ppgd_network"))
def reproduce(
    request: Request,
    experiment: Annotated[
        Literal["table1", "table2", "table3", "figure1"], typer.Argument(help="From the paper.")
    ],
    cluster_name: ClusterName,
    data: options.TrainingData,
    out: Annotated[Path, path_option("DIR", "The folder for the runs and the report.")],
    overrides: options.Overrides = None,
    small: Annotated[
        bool, typer.Option("--small", help="A small network, and the fast suite on 2,000 images.")
    ] = False,
    rows: Annotated[
        str | None, typer.Option(metavar="A,B", help="Rows, methods or FILE.py:Name. Default: all.")
    ] = None,
    equal: Annotated[
        Literal["epochs", "passes"] | None,
        typer.Option(help="What the rows have in common. Default: epochs; small tables, passes."),
    ] = None,
    nodes: Nodes = None,
    shards: Shards = None,
    suite: Annotated[
        str | None,
        typer.Option(metavar="SUITE", help="Default: as for evaluate; with --small, fast."),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Queue the rows of one of the paper's tables or its Figure 1, and their report."""
    from launchers.cluster import load_cluster
    from launchers.experiments import EXPERIMENTS, at_equal_passes, row_recipes

    chosen, cluster = EXPERIMENTS[experiment], load_cluster(cluster_name, nodes, shards)
    base, recipes = row_recipes(chosen, rows, small, overrides or [], out)
    suite = suite or ("fast" if small else request.suite)
    request = check(Request, dict(request) | {"suite": suite, "ppgd": chosen.ppgd}, "Options")

    from launchers.chain import training_chain
    from pipeline.data.opening import open_dataset
    from pipeline.training.plan import plan_training

    with redirect_stdout(sys.stderr):
        dataset = open_dataset(data)
        if (name := dataset.description.name) != chosen.data:
            log.warning(
                f"The paper's {experiment} and its radii are for {chosen.data}, not {name}."
            )
        if small and request.images is None:
            request = request.model_copy(
                update={"images": min(2000, dataset.description.sizes["test"])}
            )
        if equal == "passes" or (equal is None and small and chosen.equal_passes_when_small):
            steps = plan_training(base, dataset, cluster.train.ranks).total_steps
            recipes = at_equal_passes(recipes, base, steps)
        chain = training_chain(recipes, data, out, request, cluster)
    launch(chain, cluster, dry_run)
