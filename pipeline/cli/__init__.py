"""`ncat-pipeline`. Commands import what they need when they run, so that `--help` is quick."""

from pipeline.cli import export, prepare, recipes, train
from pipeline.cli.app import make_app, run_app

app = make_app(
    "Train and measure image classifiers that withstand ℓ∞, ℓ1 and ℓ2 attacks at once.",
    prepare.prepare,
    recipes.recipes,
    train.train,
    export.export,
)


def main() -> None:
    run_app(app, "ncat-pipeline")
