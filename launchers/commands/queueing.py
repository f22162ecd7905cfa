import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.cli.app import path_option
from pipeline.evaluation.request import Request

if TYPE_CHECKING:
    from launchers.chain import Chain
    from launchers.cluster import Cluster

ClusterName = Annotated[
    str,
    typer.Option(
        "--cluster", metavar="NAME|FILE", help="local, gpu, preemptible, cpu, or a YAML file."
    ),
]
Nodes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Nodes to train on.")]
Shards = Annotated[int | None, typer.Option(min=1, metavar="N", help="Evaluation jobs.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the batch scripts, and submit nothing.")
]


@options.with_request(
    without=("model", "model_args", "checkpoint", "normalize", "data", "deepen", "seed")
)
def submit(
    request: Request,
    recipe: options.RecipeName,
    cluster_name: ClusterName,
    data: options.TrainingData,
    out: Annotated[Path, path_option("RUN", "The run's folder, or the sweep's.")],
    overrides: options.Overrides = None,
    nodes: Nodes = None,
    shards: Shards = None,
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="One run for each value.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Queue training, evaluation and the report, from the first stage that is unfinished."""
    from launchers.cluster import load_cluster
    from launchers.sweep import expand_sweep

    recipes = expand_sweep(recipe, overrides or [], sweep or [])
    cluster = load_cluster(cluster_name, nodes, shards)
    from launchers.chain import training_chain

    # Standard output is for the scripts or the job ids.
    with redirect_stdout(sys.stderr):
        chain = training_chain(recipes, data, out, request, cluster)
    launch(chain, cluster, dry_run)
    if not dry_run:
        print(f"Curves:  tensorboard --logdir {shlex.quote(str(out))}")


@options.with_request()
def evaluate(
    request: Request,
    cluster_name: ClusterName,
    out: options.EvaluationOut = None,
    shards: Shards = None,
    dry_run: DryRun = False,
) -> None:
    """Queue the evaluation of a run or an outside model, and its report."""
    from launchers.cluster import load_cluster

    cluster = load_cluster(cluster_name, shards=shards)
    from launchers.chain import evaluation_chain

    with redirect_stdout(sys.stderr):
        chain = evaluation_chain(request, out, cluster)
    launch(chain, cluster, dry_run)


def launch(chain: "Chain", cluster: "Cluster", dry_run: bool) -> None:
    """Submit the chain and say where its results will be, or only print its scripts."""
    from launchers.records import LaunchFolder
    from launchers.submitting import batch_scripts, submit_chain

    if dry_run:
        print("\n".join(batch_scripts(chain, cluster)), end="")
        return
    for stage in submit_chain(chain, cluster).stages:
        shards = f" ({len(stage.shards_to_do)} of {stage.shards} shards)" if stage.shards else ""
        print(
            f"{stage.name}: " + ("already done" if stage.finished else f"job {stage.job}{shards}")
        )
    print(f"Logs:    {LaunchFolder.inside(chain.out).logs}")
    print(f"Result:  {chain.stages[-1].output}")
    print(f"Status:  ncat-launch status {shlex.quote(str(chain.out))}")
