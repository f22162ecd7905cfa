"""From a source of images to a store."""

import tempfile
from pathlib import Path

from pipeline.artifacts.files import claim_folder
from pipeline.data import cifar10
from pipeline.data.dataset import Description
from pipeline.data.download import download
from pipeline.data.store import MANIFEST, Store, require_ffcv, write_store
from pipeline.errors import InputError


def prepare_cifar10(source: Path | None, out: Path, url: str = cifar10.URL) -> Description:
    require_ffcv()
    if source is not None:
        return write_store(cifar10.read_cifar10(source), out)
    claim_folder(out, MANIFEST, "a data store")
    try:
        if (description := Store(out).verified().description).name == "cifar10":
            return description
    except InputError:
        pass  # There is no whole store yet.
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, url.rpartition("/")[2])
        download(url, archive)
        dataset = cifar10.read_cifar10(archive)
    if dataset.description.name != "cifar10":
        raise InputError(f"{url} did not give the official CIFAR-10. Name a copy with --source.")
    return write_store(dataset, out)
