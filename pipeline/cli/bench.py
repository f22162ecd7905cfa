from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.app import path_option
from pipeline.runtime.faults import out_of_memory_explained


def bench(
    recipe: options.RecipeName,
    overrides: options.Overrides = None,
    data: Annotated[
        Path | None, path_option("DATA", "Time its loader too. Default: random pixels.", "--data")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0, metavar="N", help="Time the step for this long.")
    ] = 10,
    out: options.JsonOut = None,
) -> None:
    """Time a recipe on this hardware, and say how long its run and evaluation would take."""
    from pipeline.recipes.loading import load_recipe

    settings = load_recipe(recipe, overrides or [])
    from rich.filesize import decimal

    from pipeline.data.opening import open_dataset
    from pipeline.data.sources.noise import Noise
    from pipeline.runtime.world import joined_world
    from pipeline.training import bench as timing

    timing.Bench.check_may_replace(out)
    dataset = open_dataset(data) if data else Noise(settings.data.made_for)
    with joined_world() as world, out_of_memory_explained("Lower train.micro_batch."):
        found = timing.bench(settings, dataset, world, seconds)
    if not world.is_main:
        return

    def duration(seconds: float) -> str:
        return str(timedelta(seconds=round(seconds)))

    loader = found.loader_images_per_second
    headroom = (
        f"{loader:,.0f} images/s, {loader / found.images_per_second:,.1f}× what the step takes"
    )
    suites = (f"{suite} {duration(each)}" for suite, each in found.evaluation_seconds.items())
    images = dataset.description.sizes["test"]
    peak = f"a rank's measured matrix peak of {found.matrix_peak / 1e12:.3g} TFLOP/s"
    lines = {
        "Hardware": f"{found.ranks} rank(s) of {found.device}, in {found.precision}",
        "Data": f"{dataset.description.name}, in batches of {found.batch_size}",
        "Step": f"{found.images_per_second:,.1f} images/s",
        "Runs": found.step_form,
        "Arithmetic": f"{found.flops / found.matrix_peak:.0%} of {peak}"
        if found.flops
        else "not known, as the method declares no cost",
        "Peak memory": f"{decimal(found.peak_memory)} a rank",
        "Loader": headroom if data else "not timed; add --data",
        "Training": f"about {duration(found.training_seconds)}, "
        f"{found.validation_seconds / found.training_seconds:.0%} of it in validation",
        "Evaluation": f"for {images:,} images, roughly {', '.join(suites)}",
    }
    print("\n".join(f"{name:<13}{text}" for name, text in lines.items()))
    if out:
        found.write(out)
