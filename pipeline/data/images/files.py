"""Splits that come as image files. They are decoded in parallel, and in bounded memory."""

import itertools
import logging
import os
import shutil
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from pipeline.data.images.base import StoredForm, in_blocks
from pipeline.data.images.decoding import Decoded, Unreadable, decode, has_colour, with_channels
from pipeline.data.images.depth import check_range_is_used, peak_of, usual_white
from pipeline.data.images.digests import image_digest
from pipeline.data.images.photographs import Jpeg, as_jpeg, centre_crop, margined
from pipeline.data.names import some
from pipeline.data.preparation import LARGEST_SIDE, Preparation
from pipeline.data.splits import ImageFiles, ImageSet, Split
from pipeline.errors import InputError
from pipeline.runtime.progress import progress

log = logging.getLogger(__name__)

T = TypeVar("T")

USUAL_SIDE = 224
# A set such as ImageNet is cropped as the field crops it, unless it was shrunk to this or less.
SMALL_SIDE = 128
_FILES_A_TASK = 16


class FileImages:
    """Making one decodes every file, because an image's split depends on its content."""

    def __init__(
        self, files: ImageFiles, split: Split, as_seen: bool, preparation: Preparation
    ) -> None:
        self._files, self._as_seen, self._preparation = files, as_seen, preparation
        self.labels = files.labels
        self.digests = np.zeros(len(files.names), np.uint64)
        self.shapes: Counter[tuple[int, ...]] = Counter()  # of height, width and channels
        self.peaks: list[float] = []  # of the images that have more than 8 bits
        self.faults: dict[int, str] = {}
        self.has_colour = False
        self._decoded: np.ndarray | None = None
        rows = range(len(files.names))
        with progress(f"Reading {split}", 0, len(rows)) as update:
            for row, outcome in enumerate(self._in_parallel(self._survey, rows)):
                if isinstance(outcome, Unreadable):
                    self.faults[row] = str(outcome)
                else:
                    self._note(row, *outcome)
                if row % 256 == 0:
                    update(row, "")
            update(len(rows), "")
        self.readable_rows = np.delete(np.arange(len(rows)), list(self.faults))

    def name(self, row: int) -> str:
        return self._files.names[row]

    def convert(
        self, rows: np.ndarray, form: StoredForm, for_training: bool
    ) -> Iterator[np.ndarray | Jpeg]:
        channels, side, _ = form.image_shape
        if self._decoded is not None and not form.photographs:
            for part in in_blocks(rows, form.image_shape):
                yield with_channels(self._decoded[part], channels)
            return
        shorter_side = self._preparation.stored_size or margined(side)
        draft = 2 * shorter_side if form.photographs and for_training else None
        # The field crops even those of ImageNet's photographs that happen to have a crop's size.
        keeps_crops = self._as_seen or len({shape[:2] for shape in self.shapes}) == 1

        def stored(row: int) -> np.ndarray | Jpeg:
            pixels = with_channels(self._decode(row, draft).pixels, channels)
            if draft:
                return as_jpeg(pixels, shorter_side)
            if form.photographs and not (keeps_crops and pixels.shape[:2] == (side, side)):
                pixels = centre_crop(pixels, side)
            return np.ascontiguousarray(pixels[None])

        for outcome in self._in_parallel(stored, rows.tolist()):
            if isinstance(outcome, Unreadable):
                raise InputError(f"A file changed while it was being prepared. {outcome}.")
            yield outcome

    def _decode(self, row: int, draft: int | None = None) -> Decoded:
        files = self._files
        path = files.root / files.names[row]
        content = files.read(row) if files.read else _read_file(path)
        return decode(content, str(path), self._as_seen, self._preparation.pixel_range, draft)

    def _survey(self, row: int) -> tuple[int, tuple[int, ...], float | None, np.ndarray | None]:
        """An image's digest, its shape, its peak if it is deep, and its pixels if they are few."""
        pixels, deep = self._decode(row)
        if not self.has_colour and has_colour(pixels):
            self.has_colour = True
        pixel_range = self._preparation.pixel_range
        # An image must keep its digest whichever of several ranges the user tries.
        is_rescaled = deep is not None and pixel_range not in (None, (0, usual_white(deep)))
        digest = image_digest(np.asarray(deep, np.float32) if is_rescaled else pixels)
        peak = None if deep is None or pixel_range else peak_of(deep)
        return digest, pixels.shape, peak, pixels if max(pixels.shape) <= LARGEST_SIDE else None

    def _note(
        self,
        row: int,
        digest: int,
        shape: tuple[int, ...],
        peak: float | None,
        pixels: np.ndarray | None,
    ) -> None:
        """While all images have one size, their pixels are kept, to save decoding them again."""
        if not self.shapes and pixels is not None:
            self._decoded = _scratch_array((len(self.labels), *shape))
        if self._decoded is not None:
            kept = self._decoded.shape[1:]
            if shape[:2] == kept[:2] and shape[2] <= kept[2]:
                self._decoded[row] = pixels
            else:
                self._decoded = None
        self.digests[row] = digest
        self.shapes[shape] += 1
        if peak is not None:
            self.peaks.append(peak)

    def _in_parallel(
        self, work: Callable[[int], T], rows: Iterable[int]
    ) -> Iterator[T | Unreadable]:
        """The results come in order. Threads are enough, because Pillow releases the GIL."""

        def attempt(group: list[int]) -> list[T | Unreadable]:
            outcomes: list[T | Unreadable] = []
            for row in group:
                try:
                    outcomes.append(work(row))
                except Unreadable as error:
                    outcomes.append(Unreadable(str(error)))  # The first one's frames hold pixels.
            return outcomes

        workers = self._preparation.workers or min(len(os.sched_getaffinity(0)), 32)
        rows, waiting = iter(rows), deque[Future[list[T | Unreadable]]]()
        with ThreadPoolExecutor(workers) as pool:
            while (group := list(itertools.islice(rows, _FILES_A_TASK))) or waiting:
                if group:
                    waiting.append(pool.submit(attempt, group))
                if not group or len(waiting) > 2 * workers:
                    yield from waiting.popleft().result()


def open_files(
    splits: Mapping[Split, ImageFiles], data: ImageSet, preparation: Preparation
) -> tuple[dict[Split, FileImages], StoredForm]:
    opened = {
        split: FileImages(files, split, not data.usual_side, preparation)
        for split, files in splits.items()
    }
    faults = [fault for images in opened.values() for fault in images.faults.values()]
    shapes = sum((images.shapes for images in opened.values()), Counter[tuple[int, ...]]())
    if faults and not (preparation.skip_unreadable and shapes):
        raise InputError(
            f"Cannot read {some(faults)}. Mend or remove such files, or add --skip-unreadable."
        )
    for fault in faults:
        log.warning("Left out %s.", fault)
    check_range_is_used(np.concatenate([images.peaks for images in opened.values()]), data.name)
    colour = bool(data.usual_side) or any(images.has_colour for images in opened.values())
    channels = preparation.channels or _channels(shapes, colour)
    sizes = Counter[tuple[int, int]]()
    for (height, width, _), count in shapes.items():
        sizes[height, width] += count
    size, photographs = _size(sizes, preparation.size, data.usual_side)
    return opened, StoredForm((channels, *size), photographs)


def _channels(shapes: Counter[tuple[int, ...]], colour: bool) -> int:
    """Grey files stay grey, also among RGB files whose three channels are equal."""
    grey = sum(count for shape, count in shapes.items() if shape[2] == 1)
    if colour and grey > shapes.total() / 2:
        log.warning(
            f"{grey:,} of the {shapes.total():,} images are greyscale, but others have colour, so "
            "all are stored with three channels. For one channel, add --channels 1."
        )
    return 1 if grey and not colour else 3


def _size(
    sizes: Counter[tuple[int, int]], asked: int | None, usual: int | None
) -> tuple[tuple[int, int], bool]:
    """The stored height and width, and whether the images must be resized and cropped to them."""
    [(size, count)] = sizes.most_common(1)
    is_own = max(size) <= (SMALL_SIDE if usual else LARGEST_SIDE) and not asked
    if len(sizes) == 1 and (is_own or size == (asked or usual,) * 2):
        return size, False
    if is_own and size[0] == size[1] >= 16 and count > sizes.total() / 2:
        log.warning(
            f"Most images are {size[0]}×{size[0]}, but {sizes.total() - count:,} are not. So the "
            "training images are stored as JPEGs, and held-out ones of other sizes are cropped."
        )
        return size, True
    side = asked or usual or USUAL_SIDE
    small = sum(count for each, count in sizes.items() if min(each) < side)
    if not asked and small > sizes.total() / 2:
        log.warning(
            f"The images differ in size, and most must be enlarged to {side}×{side}. "
            "For a smaller crop, add --size."
        )
    return (side, side), True


def _read_file(path: Path) -> bytes:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise Unreadable(f"{path}: it is a broken link, or not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None


def _scratch_array(shape: tuple[int, ...]) -> np.ndarray | None:
    """An array in a temporary file that has no name, if there is ample room for one."""
    if np.prod(shape) > shutil.disk_usage(tempfile.gettempdir()).free / 4:
        return None
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))
