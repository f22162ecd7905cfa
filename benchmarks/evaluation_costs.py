"""What the check of gradients and five radii cost, each beside one evaluation of the same images.

python -m benchmarks.evaluation_costs RUN --suite fast --images 1000

The five radii are the first threat's, times 1/4, 1/2, 1, 3/2 and 2. Costs are counted in passes.
"""

import typer

from pipeline import evaluate
from pipeline.artifacts.evaluations import Passes
from pipeline.cli.options import MODEL_OPTIONS, with_request
from pipeline.evaluation.gradients import check_gradients
from pipeline.evaluation.jobs import open_job
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.request import Request
from pipeline.runtime.world import World

MULTIPLES = (0.25, 0.5, 1, 1.5, 2)


@with_request(only=(*MODEL_OPTIONS, "data", "suite", "images", "threats"))
def main(request: Request) -> None:
    job = open_job(request, World.from_environment().device)
    plan, batch = job.plan, job.test_images(range(job.plan.images))
    with evaluating(job.model, job.device) as model:
        threats = [job.searches[name].threat for name in plan.radii]
        check = check_gradients(model, job.first_images, threats, plan.batch_size)
    costs = {
        name: _total(evaluate(job.model, *batch, {name: radius}, plan.suite).passes)
        for name, radius in plan.radii.items()
    }
    checking, whole = _total(model.passes), sum(costs.values())
    print(f"Errors: {check.errors}. Flagged: {bool(check.warnings)}.")
    print(f"The check takes {checking:,} passes, {checking / whole:.1%} of the suite's {whole:,}.")
    name, radius = next(iter(plan.radii.items()))
    radii = [multiple * radius for multiple in MULTIPLES]
    five = _total(evaluate(job.model, *batch, {name: radii}, plan.suite).passes)
    print(f"Five {name} radii take {five / costs[name]:.2f} times the passes of the middle one.")


def _total(passes: Passes) -> int:
    return passes.forward + passes.backward


if __name__ == "__main__":
    typer.run(main)
