"""The record of the images that a model has seen. It holds digests only, so it can be published."""

import base64
from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import Field

from pipeline.artifacts.files import Record

SEEN_FILE = "seen.json"


class SeenImages(Record):
    """The digests are sorted, little-endian 64-bit numbers, in base64."""

    trained: str = Field(default="", repr=False)
    validated: str = Field(default="", repr=False)
    # For the fingerprint of each data set that was trained on, whether all the digests are here.
    data_sets: dict[str, bool]

    @classmethod
    def of(
        cls,
        trained: Iterable[np.ndarray],
        validated: Iterable[np.ndarray],
        data_sets: dict[str, bool],
    ) -> Self:
        return cls(trained=_packed(trained), validated=_packed(validated), data_sets=data_sets)

    def digests(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the training images, and those of the validation images."""
        trained, validated = map(base64.b64decode, (self.trained, self.validated))
        return np.frombuffer(trained, "<u8"), np.frombuffer(validated, "<u8")


# What weights that were saved in format 1 say about their images.
NOT_RECORDED = SeenImages(data_sets={"": False})


def _packed(parts: Iterable[np.ndarray]) -> str:
    digests = np.sort(np.concatenate([np.empty(0, np.uint64), *parts]))
    is_first = np.append(True, digests[1:] != digests[:-1])[: len(digests)]
    return base64.b64encode(digests[is_first].astype("<u8").tobytes()).decode()
