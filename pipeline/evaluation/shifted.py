"""Accuracy on a shifted test set in the layout of CIFAR-10-C (Hendrycks and Dietterich, 2019)."""

from pathlib import Path
from statistics import mean

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.artifacts.evaluations import ModelInfo
from pipeline.artifacts.files import Record
from pipeline.data.dataset import to_unit_range
from pipeline.errors import InputError
from pipeline.evaluation.guards import PROBE_IMAGES, check_model
from pipeline.evaluation.judge import is_right
from pipeline.evaluation.metered import evaluating
from pipeline.runtime.progress import progress

SEVERITIES = 5
BATCH = 250


class ShiftedReport(Record):
    mean: float
    accuracy: dict[str, list[float]]  # for each file, by severity
    images: int  # at each severity
    model: ModelInfo
    data: str


def score_shifted(
    model: nn.Module, info: ModelInfo, folder: Path, images: int | None, device: torch.device
) -> ShiftedReport:
    """`labels.npy`, and one `.npy` a shift that holds the test set once for each severity."""
    paths = [path for path in sorted(folder.glob("[!.]*.npy")) if path.name != "labels.npy"]
    if not paths or not (folder / "labels.npy").is_file():
        raise InputError(
            f"{folder} should hold labels.npy and one .npy file of images for each shift."
        )
    labels = _load(folder / "labels.npy")
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels) or labels.min() < 0:
        raise InputError(f"{folder / 'labels.npy'} should be a list of class numbers.")
    # CIFAR-10-C repeats its labels once for each severity; other sets give them once.
    if (
        len(labels) % SEVERITIES == 0
        and (labels.reshape(SEVERITIES, -1) == labels[: len(labels) // SEVERITIES]).all()
    ):
        labels = labels[: len(labels) // SEVERITIES]
    size = len(labels)
    if (images := images or size) > size:
        raise InputError(f"--images {images}, but each severity has {size}. Ask for fewer.")
    for path in paths:
        array = _load(path)
        if (
            array.dtype != np.uint8
            or array.ndim != 4
            or array.shape[3] != 3
            or len(array) % size
            or not len(array)
        ):
            raise InputError(
                f"{path} is {array.dtype} of shape {array.shape}. It should be uint8 of shape "
                f"(a multiple of {size}, height, width, 3)."
            )

    def batch(array: np.ndarray) -> Tensor:
        return to_unit_range(torch.tensor(array, device=device))

    targets = torch.tensor(labels[:images].astype(np.int64), device=device)
    accuracy: dict[str, list[float]] = {}
    with evaluating(model, device) as metered, progress("Shift", 0, len(paths)) as update:
        check_model(model, batch(_load(paths[0])[:PROBE_IMAGES]), int(labels.max()) + 1)
        for path in paths:
            array = _load(path)
            accuracy[path.stem] = [
                sum(
                    int(
                        is_right(
                            metered,
                            batch(level[:images][at : at + BATCH]),
                            targets[at : at + BATCH],
                            BATCH,
                        ).sum()
                    )
                    for at in range(0, images, BATCH)
                )
                / images
                for level in array.reshape(-1, size, *array.shape[1:])
            ]
            update(len(accuracy), path.stem)
    overall = mean(map(mean, accuracy.values()))
    return ShiftedReport(
        mean=overall, accuracy=accuracy, images=images, model=info, data=str(folder.resolve())
    )


def _load(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError):
        raise InputError(
            f"{path} is damaged or is not a plain .npy array. Fetch it again."
        ) from None
