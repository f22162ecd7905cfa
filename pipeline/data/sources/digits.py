"""The handwritten digits that scikit-learn ships (Alpaydin and Kaynak), for the demo."""

import numpy as np
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

from pipeline.data.dataset import MemoryDataset
from pipeline.data.splits import Labelled


def read_digits() -> MemoryDataset:
    """1,797 images, enlarged from 8×8 to 16×16 and repeated over three channels."""
    digits = load_digits()
    grey = zoom(digits.images * (255 / 16), (1, 2, 2), order=1).round().astype(np.uint8)
    every = Labelled(np.repeat(grey[..., None], 3, axis=3), digits.target.astype(np.int64))
    every = every[np.random.RandomState(0).permutation(len(grey))]
    return MemoryDataset(
        "digits",
        [str(digit) for digit in range(10)],
        {"train": every[400:], "validation": every[300:400], "test": every[:300]},
    )
