"""From a source of images to a store."""

import inspect
import logging
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

from pipeline.artifacts.files import check_folder
from pipeline.config.components import failures_explained
from pipeline.data.contents import make_contents
from pipeline.data.dataset import Description
from pipeline.data.preparation import Preparation
from pipeline.data.sources import SOURCES
from pipeline.data.sources.base import Source
from pipeline.data.splits import ImageSet
from pipeline.data.store.reading import MANIFEST, Store, require_ffcv
from pipeline.data.store.writing import write_store
from pipeline.errors import InputError

log = logging.getLogger(__name__)


def prepare_store(
    source: Source, path: Path | None, out: Path, preparation: Preparation | None = None
) -> Description:
    """Write the store from the files at `path`, or from a download if there is no path."""
    preparation = preparation or Preparation()
    check_folder(out, MANIFEST, "a data store")
    if path:
        source.check_paths(path, out)
        return _write(source, path, out, preparation)
    with suppress(InputError):  # A whole store of this data needs no second download.
        if preparation == Preparation() and (store := Store(out)).description.name == source.name:
            return store.verified().description
    require_ffcv()
    with tempfile.TemporaryDirectory() as folder:
        return _write(source, source.download(Path(folder)), out, preparation)


def _write(source: Source, path: Path, out: Path, preparation: Preparation) -> Description:
    kind = type(source)
    is_ours = kind in SOURCES.built_in.values()
    reference = f"{inspect.getfile(kind.read)}:{kind.__name__}"
    with nullcontext() if is_ours else failures_explained(reference):
        data = source.read(path)
    if not isinstance(data, ImageSet):
        raise InputError(f"{kind.__name__}.read should return a pipeline.ImageSet.")
    if "train" in data.splits and preparation.test_share < 1:
        require_ffcv()
    contents = make_contents(data, preparation)
    for remark in contents.division.remarks:
        log.warning(remark)
    return write_store(contents, out)
