"""`ncat-pipeline`. Commands import what they need when they run, so that `--help` is quick."""

from pipeline.cli import (
    aggregate,
    bench,
    demo,
    evaluate,
    export,
    masking,
    prepare,
    recipes,
    report,
    shifted,
    train,
)
from pipeline.cli.app import make_app, run_app
from pipeline.runtime.stopping import hangups_ignored

# For long commands that cannot save halfway.
outliving_terminal = hangups_ignored()

app = make_app(
    "Train and measure image classifiers that withstand ℓ∞, ℓ1 and ℓ2 attacks at once.",
    demo.demo,
    outliving_terminal(prepare.prepare),
    recipes.recipes,
    train.train,
    evaluate.evaluate,
    aggregate.aggregate,
    outliving_terminal(masking.masking),
    outliving_terminal(shifted.shifted),
    report.report,
    export.export,
    bench.bench,
)


def main() -> None:
    run_app(app, "ncat-pipeline")
