from pathlib import Path
from typing import Annotated

from pipeline.cli.app import path_argument


def aggregate(
    evaluation: Annotated[Path, path_argument("EVAL", "An evaluation's folder.")],
) -> None:
    """Merge an evaluation's chunks into results.json and per_image.csv."""
    from pipeline.artifacts.evaluations import EvaluationFolder
    from pipeline.evaluation import aggregate as merging
    from pipeline.reporting.entries import Entry
    from pipeline.reporting.terminal import print_entries

    folder = EvaluationFolder(evaluation)
    merging.aggregate(folder)
    print_entries([Entry.read(folder)])
    print(f"Results: {folder.results_file}")
