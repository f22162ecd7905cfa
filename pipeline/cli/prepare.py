from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.app import path_option


def prepare(
    dataset: Annotated[Literal["cifar10"], typer.Argument(help="The data set.")],
    out: Annotated[Path, path_option("DATA", "The folder for the store.")],
    source: Annotated[
        Path | None,
        path_option("PATH", "The download, as a folder or an archive. Left out, it is fetched."),
    ] = None,
) -> None:
    """Write a data set as a store for FFCV."""
    from pipeline.data.prepare import prepare_cifar10

    description = prepare_cifar10(source, out)
    sizes = ", ".join(f"{count:,} {split}" for split, count in description.sizes.items())
    print(f"{out} holds {description.name}: {sizes} images.")
