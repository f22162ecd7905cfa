"""`ncat-launch`. Commands import what they need when they run, so that `status` is quick."""

from launchers.commands import check, queueing, reproduce, watching
from pipeline.cli.app import make_app, run_app

app = make_app(
    "Run the pipeline on SLURM, or on this machine: train, evaluate in shards, report.",
    queueing.submit,
    queueing.evaluate,
    reproduce.reproduce,
    watching.status,
    watching.logs,
    watching.cancel,
    check.check,
)


def main() -> None:
    run_app(app, "ncat-launch")
