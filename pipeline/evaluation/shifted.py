"""Accuracy on a shifted test set in the layout of CIFAR-10-C (Hendrycks and Dietterich, 2019)."""

import logging
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from torch import Tensor

from pipeline.artifacts.evaluations import ModelInfo
from pipeline.artifacts.files import Record
from pipeline.attacks.gradient import Model
from pipeline.data.dataset import to_unit_range
from pipeline.errors import InputError
from pipeline.evaluation.classes import with_classes
from pipeline.evaluation.doubts import chance_doubts, collected_warnings, training_doubts
from pipeline.evaluation.guards import check_model, is_random
from pipeline.evaluation.jobs import open_requested_model
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.request import Request
from pipeline.evaluation.verifier import predict
from pipeline.runtime.progress import progress

log = logging.getLogger(__name__)

SEVERITIES = 5
BATCH = 250


class ShiftedReport(Record):
    mean: float
    accuracy: dict[str, list[float]]  # for each file, by severity
    images: int  # at each severity
    model: ModelInfo
    data: str
    warnings: list[str]


def score_shifted(request: Request, folder: Path, device: torch.device) -> ShiftedReport:
    """The folder has `labels.npy`, and for each shift a `.npy` of the test set at each severity."""
    paths = [path for path in sorted(folder.glob("[!.]*.npy")) if path.name != "labels.npy"]
    if not paths or not (folder / "labels.npy").is_file():
        raise InputError(
            f"{folder} should hold labels.npy and one .npy file of images for each shift."
        )
    labels = _read_labels(folder / "labels.npy")
    size = len(labels)
    if (images := request.images or size) > size:
        raise InputError(f"--images {images}, but each severity has {size}. Ask for fewer.")
    shifts = {path.stem: _read_severities(path, size)[:, :images] for path in paths}
    targets = torch.tensor(labels[:images].astype(np.int64), device=device)

    def on_device(pixels: np.ndarray) -> Tensor:
        return to_unit_range(torch.tensor(pixels, device=device))

    def score(model: Model, pixels: np.ndarray) -> float:
        parts = (on_device(pixels[start : start + BATCH]) for start in range(0, images, BATCH))
        predictions = torch.cat([predict(model, part, BATCH) for part in parts])
        return int((predictions == targets).sum()) / images

    first, classes = on_device(_load(paths[0])[:16]), int(labels.max()) + 1
    accuracy: dict[str, list[float]] = {}
    with collected_warnings() as warnings:
        model, info = open_requested_model(request, device, classes=classes)
        # The labels are only numbers, so they are taken to be the model's own.
        numbered = [str(label) for label in range(classes)]
        model = with_classes(model, info.model_copy(update={"classes": None}), numbered, first)
        with evaluating(model, device) as metered, progress("Shift", 0, len(shifts)) as update:
            check_model(metered, first, classes)
            if is_random(metered, first):
                log.warning("The model is random, and each prediction rests on one draw.")
            for name, severities in shifts.items():
                accuracy[name] = [score(metered, pixels) for pixels in severities]
                update(len(accuracy), name)
        best = max(map(max, accuracy.values()))
        for doubt in training_doubts(info) + chance_doubts(best, images, classes):
            log.warning("%s", doubt)
    return ShiftedReport(
        mean=mean(map(mean, accuracy.values())),
        accuracy=accuracy,
        images=images,
        model=info,
        data=str(folder.resolve()),
        warnings=warnings,
    )


def _read_labels(path: Path) -> np.ndarray:
    """CIFAR-10-C repeats its labels once for each severity; other sets give them once."""
    labels = _load(path)
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels) or labels.min() < 0:
        raise InputError(f"{path} should be a list of class numbers.")
    first = labels[: len(labels) // SEVERITIES]
    return first if np.array_equal(labels, np.tile(first, SEVERITIES)) else labels


def _read_severities(path: Path, size: int) -> np.ndarray:
    """Of shape (severities, `size`, height, width, 3)."""
    array = _load(path)
    is_pixels = array.dtype == np.uint8 and array.ndim == 4 and array.shape[3] == 3
    if not is_pixels or not len(array) or len(array) % size:
        raise InputError(
            f"{path} is {array.dtype} of shape {array.shape}. It should be uint8 of shape "
            f"(a multiple of {size}, height, width, 3)."
        )
    return array.reshape(-1, size, *array.shape[1:])


def _load(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError):
        raise InputError(
            f"{path} is damaged or is not a plain .npy array. Fetch it again."
        ) from None
