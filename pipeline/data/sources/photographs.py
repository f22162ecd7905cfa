"""From a listing of image files to a store's contents, in parallel and in bounded memory."""

import itertools
import logging
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from pipeline.data.dataset import Split
from pipeline.data.sources.folder import Listing, divide, require_classes, some
from pipeline.data.sources.pictures import Jpeg, Reading, Unreadable, margined
from pipeline.data.store.writing import Contents
from pipeline.errors import InputError
from pipeline.runtime.progress import progress

log = logging.getLogger(__name__)

T = TypeVar("T")

USUAL_SIDE = 224
# Images that all have one size, up to this side, are stored as they are.
KEPT_SIDE = 128
_SAMPLED_FOR_SIZE = 32
_FEW = 50


@dataclass(frozen=True)
class Choices:
    size: int | None = None
    stored_size: int | None = None
    validation_share: float = 0.02
    test_share: float = 0.1
    seed: int = 0
    skip_unreadable: bool = False
    workers: int | None = None


def read_listing(listing: Listing, choices: Choices) -> Contents:
    reading, root = Reading(listing.as_seen), listing.root
    listing, sizes, skipped = _check_files(listing, reading, choices)
    shares: dict[Split, float] = {
        "test": choices.test_share,
        "validation": choices.validation_share,
    }
    splits = divide(listing, shares, choices.seed)

    if splits["train"] and 0 < (held := len(splits["validation"])) < _FEW:
        log.warning(
            f"{held} validation image(s) are too few to choose the best weights by. Raise "
            "--validation-share, or evaluate with --weights last."
        )

    (width, height), side = min(sizes), choices.size or USUAL_SIDE
    kept = len(sizes) == 1 and max(width, height) <= KEPT_SIDE
    kept = kept and (choices.size is None or choices.size == width == height)
    held_out: Callable[[Path], np.ndarray] = reading.whole
    for_training: Callable[[Path], np.ndarray | Jpeg] = reading.whole
    if not kept:
        width, height, held_out = side, side, partial(reading.centre_crop, side=side)
        for_training = partial(reading.jpeg, shorter_side=choices.stored_size or margined(side))

    def images(split: Split, every: int = 1) -> Iterator[np.ndarray | Jpeg]:
        convert = for_training if split == "train" else held_out
        paths = (root / file for file, _ in splits[split][::every])
        for image in _in_parallel(convert, paths, choices.workers):
            if isinstance(image, Unreadable):
                raise _refusal([str(image)])
            yield image

    count = len(splits["train"])
    sampled = [
        memoryview(one.data).nbytes for one in images("train", 1 + count // _SAMPLED_FOR_SIZE)
    ]
    return Contents(
        name=listing.name
        if listing.as_seen or width == USUAL_SIDE
        else f"{listing.name}-{width}px",
        classes=listing.classes,
        image_shape=(3, height, width),
        labels={
            split: np.array([y for _, y in pairs], np.int64) for split, pairs in splits.items()
        },
        images=images,
        training_bytes=count * sum(sampled) // max(len(sampled), 1),
        photographs=not kept,
        files={
            **{split: [file for file, _ in splits[split]] for split in shares},
            "unreadable": skipped,
        },
    )


def _check_files(
    listing: Listing, reading: Reading, choices: Choices
) -> tuple[Listing, set[tuple[int, int]], list[str]]:
    """The listing without what may be skipped, some of its images' sizes, and what was skipped."""
    every = [file for split in listing.splits.values() for part in split.values() for file in part]
    # Only decoding finds a file that is cut short, and the store's size must be known first.
    measure = partial(reading.size, decode_up_to=math.inf if choices.skip_unreadable else KEPT_SIDE)
    measured = _in_parallel(measure, (listing.root / file for file in every), choices.workers)
    sizes, faults = set[tuple[int, int]](), dict[str, str]()
    with progress("Checking", 0, len(every)) as update:
        for done, (file, size) in enumerate(zip(every, measured, strict=True), 1):
            if isinstance(size, Unreadable):
                faults[file] = str(size)
            elif len(sizes) < 2:
                sizes.add(size)
            update(done, "")
    if faults and not choices.skip_unreadable:
        raise _refusal(list(faults.values()))
    for fault in faults.values():
        log.warning("Left out %s.", fault)
    splits = {
        split: {name: [file for file in part if file not in faults] for name, part in files.items()}
        for split, files in listing.splits.items()
    }
    for split, files in splits.items():
        require_classes(files, listing.classes, f"Without its unreadable files, the {split} split")
    return replace(listing, splits=splits), sizes, list(faults)


def _refusal(faults: list[str]) -> InputError:
    return InputError(
        f"Cannot read {some(faults)}. Mend or remove such files, or add --skip-unreadable."
    )


def _in_parallel(
    work: Callable[[Path], T], paths: Iterable[Path], workers: int | None
) -> Iterator[T | Unreadable]:
    """In order. Threads will do, as Pillow frees the GIL, and none can die unnoticed."""

    def attempt(group: list[Path]) -> list[T | Unreadable]:
        outcomes: list[T | Unreadable] = []
        for path in group:
            try:
                outcomes.append(work(path))
            except Unreadable as error:
                outcomes.append(Unreadable(str(error)))  # without the frames, which hold pixels
        return outcomes

    workers, paths = workers or min(len(os.sched_getaffinity(0)), 32), iter(paths)
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[list[T | Unreadable]]] = deque()
        while (group := list(itertools.islice(paths, 8))) or waiting:
            if group:
                waiting.append(pool.submit(attempt, group))
            if not group or len(waiting) > 2 * workers:
                yield from waiting.popleft().result()
