from typing import Annotated

import typer


def recipes(
    name: Annotated[str | None, typer.Argument(help="A shipped recipe or a YAML file.")] = None,
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
) -> None:
    """List the shipped recipes, or print one in full."""
    from pipeline.config.printing import recipe_in_full, recipe_summaries

    if name is not None:
        print(recipe_in_full(name, overrides or []), end="")
        return
    for shipped, summary in recipe_summaries().items():
        print(f"{shipped:<20}{summary}")
