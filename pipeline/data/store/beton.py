"""FFCV's `.beton` files. This is the only module that imports FFCV."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty
from unittest.mock import patch

import numpy as np
import torch

from pipeline.data.dataset import Pixels, to_device
from pipeline.data.images.base import BLOCK_BYTES
from pipeline.data.images.photographs import Jpeg
from pipeline.data.loading.crops import Crops
from pipeline.errors import PipelineError


@contextmanager
def _keeping_thread_count() -> Iterator[None]:
    """FFCV sets torch's thread count to its own: on import, in a new loader, and each epoch."""
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


# FFCV's import spends seconds compiling a typed dictionary that only Python code ever reads.
with _keeping_thread_count(), patch("numba.typed.Dict", dict):
    from ffcv.fields import IntField, NDArrayField, RGBImageField
    from ffcv.fields.basics import IntDecoder
    from ffcv.fields.ndarray import NDArrayDecoder
    from ffcv.fields.rgb_image import IMAGE_MODES
    from ffcv.libffcv import imdecode, resize_crop
    from ffcv.loader import Loader, epoch_iterator
    from ffcv.loader.epoch_iterator import EpochIterator
    from ffcv.memory_allocator import MemoryAllocator
    from ffcv.reader import Reader
    from ffcv.types import ALLOC_TABLE_TYPE
    from ffcv.writer import DatasetWriter

# We copy batches to the GPU ourselves. FFCV's thread would open a context on GPU 0 from every rank.
epoch_iterator.IS_CUDA = False

__all__ = ["BetonReader", "Reader", "imdecode", "resize_crop", "stored_arrays", "write_beton"]


def write_beton(
    path: Path,
    images: Iterable[np.ndarray | Jpeg],
    labels: np.ndarray,
    shape: tuple[int, ...] | None,
) -> None:
    """Write blocks of arrays of one shape or, with no shape, JPEGs.

    FFCV's writer is driven from this process. Its own workers take one image at a time, hang for
    ever on an error such as a full disk, and lay the pages out in another order on every run.
    """
    image_field = NDArrayField(np.dtype("uint8"), shape) if shape else RGBImageField("jpg")
    writer = DatasetWriter(str(path), {"image": image_field, "label": IntField()}, BLOCK_BYTES)
    writer.num_samples = len(labels)
    writer.prepare()
    writer.metadata_sm.unlink()  # The memory stays ours, and a kill leaves no name behind.
    metadata, table = (
        np.zeros(len(labels), kind) for kind in (writer.metadata_type, ALLOC_TABLE_TYPE)
    )
    image_column, label_column = (metadata[name] for name in metadata.dtype.names)
    allocator, done = MemoryAllocator(str(path), writer.data_region_start, writer.page_size), 0
    with allocator:
        for item in images:
            block = np.frombuffer(item.data, np.uint8)[None] if isinstance(item, Jpeg) else item
            allocator.set_current_sample(done)
            start, storage = allocator.malloc(block.size)
            storage[:] = block.ravel()
            rows, size = table[done : done + len(block)], block[0].size
            rows["ptr"], rows["size"] = start + size * np.arange(len(block)), size
            if isinstance(item, Jpeg):
                row = image_column[done]
                row["mode"], row["height"], row["width"] = (
                    IMAGE_MODES["jpg"],
                    item.height,
                    item.width,
                )
            done += len(block)
    table["sample_id"], label_column[:] = np.arange(len(labels)), labels
    (image_column if shape else image_column["data_ptr"])[:] = table["ptr"]
    writer.metadata_sm.buf[:] = metadata.tobytes()
    writer.finalize([table])
    writer.metadata_sm.close()


def stored_arrays(path: Path) -> Iterator[np.ndarray]:
    """The images of a file of arrays, in order."""
    reader, file = Reader(str(path)), np.asarray(np.memmap(path, np.uint8, mode="r"))
    shape = tuple(map(int, reader.handlers["image"].shape))
    for _, start, size in reader.alloc_table.tolist():
        yield file[start : start + size].reshape(shape)


class BetonReader:
    """Batches in our order, as FFCV's own orders pad with duplicates and repeat across seeds."""

    def __init__(self, path: Path, batch_size: int) -> None:
        pipelines = {"image": [NDArrayDecoder()], "label": [IntDecoder()]}
        with _keeping_thread_count():
            self._loader = Loader(
                str(path), batch_size, num_workers=1, os_cache=True, seed=0, pipelines=pipelines
            )

    def batches(
        self, order: np.ndarray, crops: Crops, device: torch.device
    ) -> Generator[Pixels, None, None]:
        if order.min() < 0 or order.max() >= self._loader.reader.num_samples:
            raise IndexError("FFCV would return garbage for an index outside the store")
        self._loader.batch_size = order.shape[1]
        with _keeping_thread_count():
            epoch = EpochIterator(self._loader, order.astype(np.uint64).ravel())
            first = _next_batch(epoch, device)
        try:
            yield first
            for _ in order[1:]:
                yield _next_batch(epoch, device)
        finally:
            # Its thread notices the close only while it waits on a full queue, twice a second.
            epoch.iter_ixes = iter(())
            epoch.close()
            while epoch.is_alive():
                with suppress(Empty):
                    epoch.output_queue.get(timeout=0.001)


def _next_batch(epoch: EpochIterator, device: torch.device) -> Pixels:
    # Not `next(epoch)`, which waits for ever if FFCV's thread has died.
    while epoch.is_alive() or not epoch.output_queue.empty():
        with suppress(Empty):
            _, (images, labels) = epoch.output_queue.get(timeout=1)
            return _own_copy(images, device), _own_copy(labels[:, 0], device)
    raise PipelineError("FFCV's loader thread failed, with the error above.")


def _own_copy(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """The copy is needed because FFCV reuses its buffers."""
    return to_device(torch.from_numpy(array).clone(), device)
