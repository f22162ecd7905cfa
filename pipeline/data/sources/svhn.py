"""SVHN's cropped digits (Netzer et al., 2011), without the extra split."""

import hashlib
import io
from pathlib import Path
from typing import ClassVar

from pipeline.data.sources.base import Outline
from pipeline.data.sources.standard import DIGITS, StandardSource
from pipeline.data.splits import ImageSet, Labelled


class Svhn(StandardSource):
    name, title = "svhn", "SVHN"
    classes = DIGITS
    outline = Outline((3, 32, 32), 10, (71_792, 1465, 26_032))
    downloads: ClassVar = {
        "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
        "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
    }
    mirrors = ("http://ufldl.stanford.edu/housenumbers/",)
    files = tuple(downloads)
    folders = ("svhn", "SVHN")
    archives = "svhn.tar*"

    def read(self, path: Path) -> ImageSet:
        files = self.read_files(path, [self.files])
        matches = {
            name: hashlib.md5(content, usedforsecurity=False).hexdigest() == self.downloads[name]
            for name, content in files.items()
        }
        train, test = (self._labelled(files.pop(name), name, path) for name in self.files)
        return self.image_set(train, test, matches, path)

    def _labelled(self, content: bytes, name: str, path: Path) -> Labelled:
        from scipy.io import loadmat

        try:
            arrays = loadmat(io.BytesIO(content), variable_names=["X", "y"])
            images, labels = arrays["X"].transpose(3, 0, 1, 2), arrays["y"].ravel().astype(int)
        except Exception:  # SciPy's reader raises many kinds.
            raise self.damaged(name, path) from None
        labels[labels == 10] = 0  # The files call the digit 0 "10".
        return Labelled(images, labels)
