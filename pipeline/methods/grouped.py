"""What the methods with a nuclear norm share: they take it over groups of images."""

from pipeline.config.recipe import Recipe
from pipeline.config.values import Count, multiples_around
from pipeline.errors import InputError
from pipeline.methods.base import Inherited, Method


class GroupedMethod(Method):
    class Settings(Method.Settings):
        group_size: Inherited[Count] = 64  # images in one nuclear norm

    settings: Settings

    def check(self, recipe: Recipe) -> None:
        size, group = recipe.train.micro_batch_size, self.settings.group_size
        if size > group and size % group:
            raise InputError(
                f"a micro-batch of {size} images (train.micro_batch) is not a whole number of "
                f"groups of method.group_size={group}. Use {multiples_around(size, group)}."
            )

    def remarks(self, recipe: Recipe) -> list[str]:
        size, group = recipe.train.micro_batch_size, self.settings.group_size
        small = (
            f"Micro-batches of {size} images are smaller than method.group_size={group}, so each "
            "is one group. That makes the nuclear norm weigh more."
        )
        return [small] if size < group else []
