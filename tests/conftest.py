import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from pipeline.cli import main
from pipeline.data.prepare import prepare_store
from pipeline.data.sources.cifar import Cifar10
from pipeline.data.sources.digits import read_digits
from pipeline.errors import InputError
from pipeline.models.features import open_lpips_network
from tests.support import BATCH_NAMES, train_here

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# As in the processes that the tests start, so that results compare bit for bit.
torch.set_num_threads(1)
# Test files share the cores, and a thread that spins while it waits would starve the others.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Ours is kept apart from the user's. Downloaded models stay where they are."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def photographs(outside_data):
    return outside_data / "imagenet-sample"


@pytest.fixture(scope="session")
def pretrained_name():
    name = "timm:resnet18.a1_in1k"
    try:
        open_lpips_network(name)
    except InputError as error:
        pytest.skip(str(error))
    return name


@pytest.fixture(scope="session")
def outside_data():
    if "NCAT_TEST_DATA" not in os.environ:
        pytest.skip("NCAT_TEST_DATA does not name the folder with CIFAR-10 and resnet2b")
    return Path(os.environ["NCAT_TEST_DATA"])


@pytest.fixture(scope="session")
def real_cifar(outside_data, tmp_path_factory):
    store = tmp_path_factory.mktemp("cifar10")
    prepare_store(Cifar10(), outside_data / "cifar-10-binary.tar.xz", store)
    return store


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Tinted digits in CIFAR-10's binary layout: 1,000 for training and 200 for testing."""
    folder = tmp_path_factory.mktemp("source")
    digits = read_digits().splits["train"][:1200]
    tinted = (digits.images.repeat(2, 1).repeat(2, 2) * [1, 0.9, 0.8]).astype(np.uint8)
    planes = tinted.transpose(0, 3, 1, 2).reshape(1200, -1)
    records = np.column_stack([digits.labels.astype(np.uint8), planes])
    for name, batch in zip(BATCH_NAMES, np.split(records, 6), strict=True):
        batch.tofile(folder / f"{name}.bin")
    return folder


@pytest.fixture(scope="session")
def store(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    prepare_store(Cifar10(), source, folder)
    return folder


@pytest.fixture(scope="session")
def trained(source, tmp_path_factory):
    """A run that has learnt the digits. Tests must not change it."""
    longer = ["data.train_images=null", "train.epochs=4", "train.validate_every=2"]
    return train_here(source, tmp_path_factory.mktemp("runs") / "trained", *longer)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, check its exit status, and return what it printed."""

    def call(*words, status=0, main=main):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ncat", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = "".join(capsys.readouterr())
        assert (ending.value.code or 0) == status, printed
        return printed

    return call
