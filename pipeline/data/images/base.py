"""What `prepare` asks of a split, whether it came as an array or as files."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from pipeline.data.images.photographs import Jpeg

BLOCK_BYTES = 2**23  # one of FFCV's pages, which is also the most that one image may take


class StoredForm(NamedTuple):
    image_shape: tuple[int, int, int]  # channels, height, width
    photographs: bool  # whether the images are resized and cropped to that shape


class Images(Protocol):
    @property
    def labels(self) -> np.ndarray: ...

    @property
    def digests(self) -> np.ndarray: ...

    @property
    def readable_rows(self) -> np.ndarray: ...

    def name(self, row: int) -> str: ...

    def convert(
        self, rows: np.ndarray, form: StoredForm, for_training: bool
    ) -> Iterator[np.ndarray | Jpeg]:
        """These images as the store holds them: JPEGs, or blocks of at most `BLOCK_BYTES`."""


def in_blocks(rows: np.ndarray, image_shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    count = BLOCK_BYTES // int(np.prod(image_shape))
    return (rows[start : start + count] for start in range(0, len(rows), count))
