"""The figures that Sriramanan, Gor and Feizi (2022) published, for the settings that we share."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from pipeline.artifacts.evaluations import Results

FIGURES = ("clean", "union", "average", "l1", "l2", "linf")


class PaperTable(NamedTuple):
    number: int
    data: str
    model: str
    radii: Mapping[str, float]
    rows: Mapping[str, tuple[float, ...]]  # attack steps, then FIGURES in per cent

    def covers(self, results: Results) -> bool:
        recipe = results.model.recipe
        return (
            results.data.name == self.data
            and recipe is not None
            and recipe.model.name.removeprefix("preact-") == self.model
            and results.radii.keys() == self.radii.keys()
            and all(
                math.isclose(results.radii[norm], self.radii[norm], rel_tol=1e-4)
                for norm in self.radii
            )
        )


TABLES = [
    PaperTable(
        number=1,
        data="cifar10",
        model="resnet18",
        radii={"linf": 8 / 255, "l2": 0.5, "l1": 12},
        rows={
            "APGD-ℓ1": (10, 85.9, 22.1, 48.8, 59.5, 64.9, 22.1),
            "NCAT-ℓ1": (1, 81.1, 37.9, 53.6, 55.9, 67.0, 38.0),
            "SAT": (13.33, 83.9, 40.4, 54.2, 54.0, 68.0, 40.7),
            "AVG": (30, 84.6, 40.1, 53.8, 52.1, 68.4, 40.8),
            "MAX": (30, 80.4, 44.0, 53.4, 48.6, 66.0, 45.7),
            "MSD": (50, 81.1, 43.9, 53.4, 49.5, 65.9, 44.9),
            "EAT": (10, 82.2, 42.4, 54.6, 53.6, 67.5, 42.7),
            "NCAT": (1, 80.3, 42.6, 53.3, 46.9, 67.0, 46.0),
            "NCAT+": (1, 77.5, 43.7, 53.4, 48.4, 65.7, 46.1),
        },
    )
]
