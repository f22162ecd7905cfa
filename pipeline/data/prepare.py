"""From a source of images to a store."""

import tempfile
from pathlib import Path

from pipeline.artifacts.files import check_folder, claim_folder
from pipeline.data.dataset import Description
from pipeline.data.sources import cifar as cifar10
from pipeline.data.sources.download import download
from pipeline.data.sources.folder import Listing
from pipeline.data.sources.photographs import Choices, read_listing
from pipeline.data.store.reading import MANIFEST, Store, require_ffcv
from pipeline.data.store.writing import Contents, write_store
from pipeline.errors import InputError


def prepare_cifar10(source: Path | None, out: Path, url: str = cifar10.URL) -> Description:
    require_ffcv()
    if source is not None:
        return write_store(Contents.of(cifar10.read_cifar10(source)), out)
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
    return write_store(Contents.of(dataset), out)


def prepare_listing(listing: Listing, choices: Choices, out: Path) -> Description:
    if "train" in listing.splits:
        require_ffcv()
    check_folder(out, MANIFEST, "a data store")
    if listing.as_seen and out.resolve().is_relative_to(listing.root.resolve()):
        raise InputError(f"--out {out} is inside --source, where it would be taken for a class.")
    return write_store(read_listing(listing, choices), out)
