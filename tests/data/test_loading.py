import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as vision

from pipeline.data.loading.augment import augment
from pipeline.data.loading.order import SampleOrder
from pipeline.data.opening import open_dataset
from pipeline.data.prepare import prepare_store
from pipeline.data.sources.cifar import Cifar10
from pipeline.data.store import checksums
from pipeline.errors import InputError
from pipeline.runtime.randomness import Randomness
from tests.support import contents

CPU = torch.device("cpu")


@given(st.integers(0, 1000), st.integers(40, 300), st.integers(1, 20))
def test_an_epoch_repeats_no_image_and_no_other_epoch(seed, images, batch):
    epoch = SampleOrder(seed, images, batch).epoch(1)
    assert len(set(epoch.ravel())) == epoch.size == images - images % batch
    assert 0 <= epoch.min() <= epoch.max() < images
    assert (epoch != SampleOrder(seed, images, batch).epoch(0)).any()
    assert (epoch != SampleOrder(seed + 1, images, batch).epoch(0)).any()


def test_ffcv_and_memory_give_identical_batches_from_mid_epoch(source, store):
    order, datasets = SampleOrder(3, 980, 100), [open_dataset(source), open_dataset(store)]
    memory, ffcv = (
        list(order.batches(each, range(5, 25), slice(50, 100), CPU)) for each in datasets
    )
    assert len(ffcv) == 20
    torch.testing.assert_close(ffcv, memory, rtol=0, atol=0)
    assert datasets[0].description == datasets[1].description
    torch.testing.assert_close(*(each.held_out("test", range(7, 90)) for each in datasets))


def test_leaving_ffcv_early_leaks_no_thread_and_keeps_torchs_thread_count(store):
    threads = threading.active_count()
    torch.set_num_threads(2)
    try:
        batches = SampleOrder(0, 980, 10).batches(open_dataset(store), range(98), slice(10), CPU)
        with closing(batches):
            next(batches)
        assert (torch.get_num_threads(), threading.active_count()) == (2, threads)
    finally:
        torch.set_num_threads(1)


def test_augmentation_gives_every_one_of_torchvisions_crops_and_flips_and_nothing_else():
    image = torch.randint(1, 256, (6, 8, 3), dtype=torch.uint8)
    padded = vision.pad(vision.to_dtype(image.permute(2, 0, 1), torch.uint8), [2])
    crops = [vision.crop(padded, top, left, 6, 8) for top in range(5) for left in range(5)]
    expected = {(crop / 255).numpy().tobytes() for crop in crops + [crop.flip(2) for crop in crops]}
    seen = augment(image.expand(1000, -1, -1, -1), 2, True, Randomness(0).fork("test"))
    assert {crop.numpy().tobytes() for crop in seen} == expected


@pytest.mark.parametrize("name", ["train.beton", "test-images.npy"])
@pytest.mark.parametrize("harm", ["truncate", "alter", "remove"])
def test_a_damaged_store_is_refused_and_prepare_mends_it(source, store, tmp_path, name, harm):
    copy = shutil.copytree(store, tmp_path / "copy")
    if harm == "truncate":
        os.truncate(copy / name, 100_000)
    elif harm == "alter":
        np.memmap(copy / name)[100_000] ^= 1
    else:
        (copy / name).unlink()
    with pytest.raises(InputError, match=f"{name} is .*prepare"):
        open_dataset(copy).held_out("test", range(1))
        open_dataset(copy).training_batches(np.zeros((1, 2), int), None, CPU)
    prepare_store(Cifar10(), source, copy)
    assert (copy / name).read_bytes() == (store / name).read_bytes()


def test_prepare_leaves_a_folder_of_other_files_alone(source, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        prepare_store(Cifar10(), source, tmp_path)
    assert contents(tmp_path) == {tmp_path / "notes.txt": b"mine"}


def test_a_large_file_is_hashed_once_until_it_is_touched(store, tmp_path, monkeypatch):
    copy, hashed = shutil.copytree(store, tmp_path / "copy"), []
    digest = checksums.file_digest
    monkeypatch.setattr(checksums, "file_digest", lambda path: hashed.append(path) or digest(path))
    monkeypatch.setattr(checksums, "SETTLED_SECONDS", -1)
    with ThreadPoolExecutor(4) as ranks:
        list(ranks.map(lambda _: open_dataset(copy).verified(), range(4)))
    beton = copy / "train.beton"
    assert hashed.count(beton) == 1
    monkeypatch.setattr(checksums, "TRUSTED_SECONDS", -1)
    open_dataset(copy).verified()
    assert hashed.count(beton) == 2

    monkeypatch.undo()
    before = beton.stat()
    with beton.open("r+b") as file:
        file.seek(2**23)
        file.write(b"damage")
    os.utime(beton, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match=r"train\.beton is damaged"):
        open_dataset(copy).verified()


def test_the_ranks_of_a_node_divide_the_cores_of_its_job(monkeypatch):
    from pipeline.data.loading.jpeg import decoding_threads

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(24)))
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert decoding_threads() == 6


def test_an_ffcv_that_lacks_its_libraries_gets_one_message(store, tmp_path, monkeypatch):
    (tmp_path / "ffcv.py").write_text("raise ImportError('libopencv_core.so.406: no such file')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.startswith("ffcv") or "beton" in name]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(InputError, match=r"does not load on this machine: libopencv_core"):
        open_dataset(store).training_batches(np.zeros((1, 2), int), None, CPU)
