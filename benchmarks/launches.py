"""What a step costs the host, on a simulated GPU: `python -m benchmarks.launches [RECIPE]`

PyTorch's own CUDA code runs, but its kernels are free. A real driver adds a few microseconds for
each launch. A call of cuDNN or cuBLAS counts as one launch, though it may make several.
"""

import time
from typing import Annotated, NamedTuple

import typer

from benchmarks.step import make_step, plan_on_noise
from pipeline.cli.options import Overrides
from pipeline.runtime.graphs import WARM_UP_RUNS
from pipeline.runtime.world import World
from tests.simulated_gpu import call


class HostCost(NamedTuple):
    """Of one step, as a mean over steps that give each threat its turns."""

    milliseconds: float
    launches: float
    replays: float
    waits: float


def host_costs(steps: int, *recipe: str) -> dict[str, HostCost]:
    """Call this on simulated GPUs. It gives the cost of the eager and of the captured step."""
    from tests.simulated_gpu.kernels import free_kernels
    from tests.simulated_gpu.runtime import counting

    world, costs = World.from_environment(), {}
    for name, setting in (("Eager", "false"), ("Replayed", "capture")):
        plan, batch = plan_on_noise(world, *recipe, f"train.compile={setting}")
        step, middle = make_step(plan, batch, world), plan.total_steps // 2
        with free_kernels():
            for number in range(len(step.method.settings.threats) * (WARM_UP_RUNS + 1)):
                step(middle + number, batch)
            with counting() as counts:
                started = time.process_time()
                for number in range(steps):
                    step(middle + number, batch)
                milliseconds = 1000 * (time.process_time() - started)
        totals = milliseconds, counts.launches, counts.replays, counts.waits
        costs[name] = HostCost(*(total / steps for total in totals))
    return costs


def main(
    name: Annotated[str, typer.Argument()] = "cifar10-ncat",
    overrides: Overrides = None,
    steps: int = 120,
) -> None:
    from benchmarks import launches  # The new process must find the function by this name.

    [costs] = call(launches.host_costs, steps, name, *(overrides or []), gpus=1)
    print("| Step | CPU milliseconds | Launches outside graphs | Replays | Waits |")
    print("| --- " * 5 + "|")
    for form, cost in costs.items():
        print(
            f"| {form} | {cost.milliseconds:.2f} | "
            + " | ".join(f"{n:,g}" for n in cost[1:])
            + " |"
        )


if __name__ == "__main__":
    typer.run(main)
