"""Training batches from the JPEGs in a `.beton` file, through FFCV's decoder.

FFCV's own pipeline draws each crop from Numba's generator, in whichever thread gets the image, so
a run could not be repeated. We therefore call its decoder and its resizer with crops of our own.
"""

import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import torch

from pipeline.data.dataset import Pixels, to_device
from pipeline.data.loading.crops import Crops
from pipeline.data.store.beton import Reader, imdecode, resize_crop
from pipeline.errors import PipelineError

_BATCHES_AHEAD = 3
_IMAGES_A_TASK = 16
_MOST_THREADS = 32

_imdecode, _resize_crop = numba.njit(imdecode), numba.njit(resize_crop)


@numba.njit(nogil=True)
def _decode(file: np.ndarray, rows: np.ndarray, out: np.ndarray) -> int:
    """Each row is an offset, a length, a height, a width and a box. Returns how many failed."""
    whole, failed = np.empty((rows[:, 2] * rows[:, 3]).max() * 3, np.uint8), 0
    for place in range(len(rows)):
        start, length, height, width, top, bottom, left, right = rows[place]
        image = whole[: height * width * 3].reshape(height, width, 3)
        jpeg = file[start : start + length]
        failed += (
            _imdecode(jpeg, image, height, width, height, width, 0, 0, 1, 1, False, False) != 0
        )
        _resize_crop(image, top, bottom, left, right, out[place])
    # Numba frees an array after its last use, and the library has only its address.
    return failed + 0 * whole[0]


def decoding_threads() -> int:
    """A node's ranks may all run on the same cores, so each takes an equal part of them."""
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(cores, 1), _MOST_THREADS)


class JpegReader:
    """The file is mapped, so it may be larger than memory and ranks share what is cached."""

    def __init__(self, path: Path, channels: int, side: int) -> None:
        reader, self._channels, self._side = Reader(str(path)), channels, side
        self._file = np.asarray(np.memmap(path, np.uint8, mode="r"))
        images, labels = (reader.metadata[name] for name in reader.metadata.dtype.names)
        columns = images["data_ptr"], reader.alloc_table["size"], images["height"], images["width"]
        self._rows = np.column_stack([column.astype(np.int64) for column in columns])
        self._labels = labels.astype(np.int64)

    def batches(
        self, order: np.ndarray, crops: Crops, device: torch.device
    ) -> Generator[Pixels, None, None]:
        waiting: deque[tuple[Pixels, list[Future[int]]]] = deque()
        pool = ThreadPoolExecutor(decoding_threads())
        try:
            for indices in order:
                waiting.append(self._begin(indices, crops, pool, device))
                if len(waiting) > _BATCHES_AHEAD:
                    yield self._finish(*waiting.popleft(), device)
            while waiting:
                yield self._finish(*waiting.popleft(), device)
        finally:
            pool.shutdown(cancel_futures=True)

    def _begin(
        self, indices: np.ndarray, crops: Crops, pool: ThreadPoolExecutor, device: torch.device
    ) -> tuple[Pixels, list[Future[int]]]:
        rows, shape = self._rows[indices], (len(indices), self._side, self._side, 3)
        rows = np.hstack([rows, crops.boxes(indices, rows[:, 2], rows[:, 3])])
        images = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
        parts = (slice(at, at + _IMAGES_A_TASK) for at in range(0, len(rows), _IMAGES_A_TASK))
        tasks = [
            pool.submit(_decode, self._file, rows[part], images.numpy()[part]) for part in parts
        ]
        return (images, torch.from_numpy(self._labels[indices])), tasks

    def _finish(self, batch: Pixels, tasks: list[Future[int]], device: torch.device) -> Pixels:
        if any(task.result() for task in tasks):
            raise PipelineError("A JPEG in the store cannot be decoded. Prepare the store again.")
        # FFCV decodes a grey JPEG into three equal channels.
        images = to_device(batch[0], device)[..., : self._channels].contiguous()
        return images, to_device(batch[1], device)
