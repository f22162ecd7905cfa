import hashlib
import os
import pickle
import shutil

import numpy as np
import pytest

from pipeline.data.opening import open_dataset
from pipeline.data.prepare import prepare_store
from pipeline.data.sources.cifar import Cifar10
from pipeline.errors import InputError
from tests.support import BATCH_NAMES, read_records


def write_pickles(source, folder, protocol=2, key=str.encode):
    folder.mkdir(parents=True)
    for name in BATCH_NAMES:
        records = read_records(source, name)
        batch = {key("labels"): records[:, 0].tolist(), key("data"): records[:, 1:].copy()}
        # The official files name NumPy's modules as they were in 2009.
        content = pickle.dumps(batch, protocol).replace(b"cnumpy._core", b"cnumpy.core")
        (folder / name).write_bytes(content)
    return folder


def test_pixels_and_splits_are_those_of_the_files(source):
    splits = open_dataset(source).splits
    last = read_records(source, "data_batch_5")[-1]
    assert [len(part.labels) for part in splits.values()] == [980, 20, 200]
    assert splits["validation"].labels[-1] == last[0]
    assert splits["validation"].images[-1, 9, 14].tolist() == last[1 + 9 * 32 + 14 :: 1024].tolist()
    assert (splits["test"].labels == read_records(source, "test_batch")[:, 0]).all()


@pytest.mark.parametrize(("protocol", "key"), [(2, str.encode), (4, str), (5, str)])
def test_both_layouts_as_folders_or_archives_are_the_same_data(source, tmp_path, protocol, key):
    pickles = write_pickles(source, tmp_path / "data" / "cifar-10-batches-py", protocol, key)
    archives = [
        shutil.make_archive(tmp_path / "a", kind, pickles.parent) for kind in ("gztar", "zip")
    ]
    for path in (pickles, pickles.parent, *map(type(source), archives)):
        assert open_dataset(path).description == open_dataset(source).description


def test_a_pickle_cannot_run_code(source, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = write_pickles(source, tmp_path / "data")
    (folder / "test_batch").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match=r"test_batch .* asks to run"):
        open_dataset(folder)
    assert not (tmp_path / "ran").exists()


def test_missing_and_damaged_files_are_named(source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "copy")
    archive = type(source)(shutil.make_archive(tmp_path / "a", "gztar", source))
    os.truncate(archive, archive.stat().st_size // 2)
    with pytest.raises(InputError, match="cut short"):
        open_dataset(archive)
    archive.write_text("<!DOCTYPE html><title>404</title>")
    with pytest.raises(InputError, match="web page"):
        open_dataset(archive)
    os.truncate(copy / "data_batch_2.bin", 5000)
    with pytest.raises(InputError, match=r"data_batch_2\.bin .* cut short"):
        open_dataset(copy)
    (copy / "data_batch_3.bin").unlink()
    with pytest.raises(InputError, match=r"lacks data_batch_3\.bin"):
        open_dataset(copy)


def test_a_download_takes_the_first_mirror_that_has_the_official_file(
    source, serve, tmp_path, monkeypatch
):
    name = "cifar-10-python.tar.gz"
    archive = shutil.make_archive(tmp_path / "good/cifar-10-python", "gztar", source)
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / name).write_text("<html>Too many requests</html>")
    mirrors = [serve(tmp_path) + folder for folder in ("gone/", "bad/", "good/")]
    assert "zenodo.org" in Cifar10.mirrors[0]
    monkeypatch.setattr(Cifar10, "mirrors", mirrors)
    with pytest.raises(InputError, match=r"Cannot download .*404.*the official file.*--source"):
        prepare_store(Cifar10(), None, tmp_path / "store")
    checksum = hashlib.md5(type(source)(archive).read_bytes()).hexdigest()
    monkeypatch.setattr(Cifar10, "downloads", {name: checksum})
    assert prepare_store(Cifar10(), None, tmp_path / "store") == open_dataset(source).description


def test_the_real_set_is_recognised_and_one_changed_bit_is_noticed(outside_data, tmp_path):
    shutil.unpack_archive(outside_data / "cifar-10-binary.tar.xz", tmp_path)
    description = open_dataset(tmp_path).description
    assert (description.name, description.official) == ("cifar10", True)
    assert description.sizes == {"train": 49_000, "validation": 1000, "test": 10_000}
    # Release 0.1.0's runs resume only on data with this fingerprint.
    assert description.fingerprint.startswith("b9c22fcb4b4ab0f8")

    np.memmap(tmp_path / "cifar-10-batches-bin/data_batch_4.bin")[12345] ^= 1
    with pytest.raises(InputError, match=r"data_batch_4\.bin .* official checksum"):
        open_dataset(tmp_path)
