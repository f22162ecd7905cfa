import functools

import pytest

from launchers.cli import main
from scripts.slurm_cluster import LocalSlurm, unavailable


@pytest.fixture
def launch(cli):
    return functools.partial(cli, main=main)


@pytest.fixture(scope="module")
def running_slurm(tmp_path_factory):
    if reason := unavailable():
        pytest.skip(reason)
    with LocalSlurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def slurm(running_slurm, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", running_slurm.environment["SLURM_CONF"])
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    yield running_slurm
    running_slurm.cancel_all()
