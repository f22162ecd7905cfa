from datetime import datetime
from pathlib import Path
from typing import Annotated

from launchers.commands.queueing import ClusterName, DryRun, Nodes, launch
from launchers.commands.watching import status
from pipeline.cli.app import path_option


def check(
    cluster_name: ClusterName,
    nodes: Nodes = None,
    out: Annotated[
        Path | None, path_option("DIR", "A new folder where your runs will be. Default: here.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Test a cluster with a short job: network, devices, files, locks, FFCV and training."""
    from launchers.cluster import load_cluster

    cluster = load_cluster(cluster_name, nodes)
    from launchers.chain import check_chain

    chain = check_chain(out or Path(f"ncat-check-{datetime.now():%Y%m%d-%H%M%S}"))
    launch(chain, cluster, dry_run)
    if dry_run:
        return
    print("Waiting for the job. Ctrl-C stops the waiting, not the job.\n", flush=True)
    findings = Path(chain.stages[0].output)
    try:
        status(chain.out, wait=True)
    finally:
        if findings.exists():
            print(findings.read_text(encoding="utf-8"), end="")
