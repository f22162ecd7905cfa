import functools
import http.server
import os
import pickle
import shutil
import threading

import numpy as np
import pytest

from pipeline.data.opening import open_dataset
from pipeline.data.prepare import prepare_cifar10
from pipeline.data.sources.cifar import read_cifar10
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
    splits = read_cifar10(source).splits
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
        assert read_cifar10(path).description == read_cifar10(source).description


def test_a_pickle_cannot_run_code(source, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = write_pickles(source, tmp_path / "data")
    (folder / "test_batch").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match=r"test_batch .* asks to run"):
        read_cifar10(folder)
    assert not (tmp_path / "ran").exists()


def test_missing_and_damaged_files_are_named(source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "copy")
    archive = type(source)(shutil.make_archive(tmp_path / "a", "gztar", source))
    os.truncate(archive, archive.stat().st_size // 2)
    with pytest.raises(InputError, match="cut short"):
        read_cifar10(archive)
    archive.write_text("<!DOCTYPE html><title>404</title>")
    with pytest.raises(InputError, match="web page"):
        read_cifar10(archive)
    os.truncate(copy / "data_batch_2.bin", 5000)
    with pytest.raises(InputError, match=r"data_batch_2\.bin .* cut short"):
        read_cifar10(copy)
    (copy / "data_batch_3.bin").unlink()
    with pytest.raises(InputError, match=r"lacks data_batch_3\.bin"):
        read_cifar10(copy)


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_download_that_is_missing_or_not_official_is_refused(source, server, tmp_path):
    with pytest.raises(InputError, match=r"Cannot download .*--source"):
        prepare_cifar10(None, tmp_path / "store", f"{server}/a.tar")
    shutil.make_archive(tmp_path / "a", "tar", source)
    with pytest.raises(InputError, match="did not give the official"):
        prepare_cifar10(None, tmp_path / "store", f"{server}/a.tar")


def test_the_real_set_downloads_once_and_one_changed_bit_is_noticed(outside_data, server, tmp_path):
    shutil.unpack_archive(outside_data / "cifar-10-binary.tar.xz", tmp_path / "real")
    shutil.make_archive(tmp_path / "a", "tar", tmp_path / "real")
    description = prepare_cifar10(None, tmp_path / "store", f"{server}/a.tar")
    assert description.name == "cifar10"
    assert description.sizes == {"train": 49_000, "validation": 1000, "test": 10_000}
    _, labels = open_dataset(tmp_path / "store").held_out("test", range(10_000))
    assert labels.bincount().tolist() == [1000] * 10
    assert prepare_cifar10(None, tmp_path / "store", f"{server}/gone.tar") == description

    np.memmap(tmp_path / "real/cifar-10-batches-bin/data_batch_4.bin")[12345] ^= 1
    with pytest.raises(InputError, match=r"data_batch_4\.bin .* official checksum"):
        read_cifar10(tmp_path / "real")
