from typing import Annotated

import typer

from pipeline.cli import options


def recipes(
    name: Annotated[str | None, typer.Argument(help="A shipped recipe or a YAML file.")] = None,
    overrides: options.Overrides = None,
) -> None:
    """List the shipped recipes, or print one in full."""
    from pipeline.recipes.printing import recipe_in_full, recipe_summaries

    if name is not None:
        print(recipe_in_full(name, overrides or []), end="")
        return
    for shipped, summary in recipe_summaries().items():
        print(f"{shipped:<22}{summary}")
