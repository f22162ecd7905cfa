"""The figures that Sriramanan, Gor and Feizi (2022) published, each with its setting."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from pipeline.artifacts.evaluations import Results

# The columns of the paper's tables, in its order.
SUMMARIES = {"clean": "Clean", "union": "Worst-case", "average": "Average"}
COLUMNS = SUMMARIES | {"l1": "ℓ1", "l2": "ℓ2", "linf": "ℓ∞", "ppgd": "PPGD"}
CREDIT = "The paper's rows are its authors' figures (Sriramanan, Gor and Feizi, 2022)."


class PaperTable(NamedTuple):
    number: int
    data: str
    models: tuple[str, ...]
    radii: Mapping[str, float]
    # Each row has its attack steps, and then as many of the COLUMNS as were published, in per cent.
    rows: Mapping[str, tuple[float, ...]]
    note: str = CREDIT

    def covers(self, results: Results) -> bool:
        recipe = results.model.recipe
        return (
            results.data.name == self.data
            and recipe is not None
            and recipe.model.name in self.models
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
        models=("resnet18", "preact-resnet18"),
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
    ),
    PaperTable(
        number=2,
        data="cifar10",
        models=("wrn-28-10",),
        radii={"linf": 8 / 255, "l2": 0.5, "l1": 12},
        rows={
            "APGD-ℓ1": (10, 83.7, 30.7, 52.5, 61.6, 65.1, 30.7),
            "NCAT-ℓ1": (1, 80.7, 39.2, 54.6, 56.1, 68.6, 39.3),
            "SAT": (13.33, 80.5, 45.7, 56.2, 55.9, 66.7, 45.9),
            "AVG": (30, 82.5, 45.1, 56.1, 55.0, 68.0, 45.4),
            "MAX": (30, 79.9, 47.4, 54.6, 50.2, 65.3, 48.4),
            "MSD": (50, 80.6, 46.9, 55.1, 51.7, 65.6, 48.0),
            "EAT": (10, 79.9, 46.4, 56.3, 56.0, 66.2, 46.6),
            "NCAT": (1, 81.5, 44.6, 54.8, 49.9, 68.3, 46.3),
        },
    ),
    PaperTable(
        number=3,
        data="imagenet100",
        models=("torchvision:resnet18", "torchvision:resnet50"),
        radii={"linf": 4 / 255, "l2": 1200 / 255, "l1": 255},
        rows={
            "ℓ∞-AT, ResNet-50": (10, 81.7, 0.8, 20.7, 0.8, 3.7, 55.7, 1.5),
            "PAT, ResNet-50": (10, 72.6, 37.8, 41.2, 41.2, 37.7, 45.0, 29.2),
            "NCAT-ℓ1, ResNet-18": (1, 64.9, 41.1, 43.9, 48.3, 41.4, 42.1, 26.6),
            "NCAT, ResNet-18": (1, 63.9, 41.5, 44.8, 46.8, 41.9, 45.7, 29.1),
        },
        note=f"{CREDIT} Their PPGD is at 0.5 by AlexNet.",
    ),
]
