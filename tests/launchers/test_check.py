"""What `ncat-launch check` finds, on this machine and on simulated GPUs."""

import errno
import fcntl
import re

import pytest
from torch.distributed import DistBackendError

from launchers import check
from pipeline.errors import PipelineError
from pipeline.runtime.world import World
from tests.simulated_gpu import environment
from tests.support import run


def check_on_gpus(folder, status, **hardware):
    words = ("check", "--cluster=local", f"--out={folder}")
    return run(*words, module="launchers", env=environment(**hardware), status=status)


def test_two_good_gpus_pass(tmp_path):
    printed = check_on_gpus(tmp_path, 0, gpus=2)
    assert re.search(r"rank 0: .*cuda:0.*\n.*rank 1: .*cuda:1", printed)
    assert "ok    Training" in printed


def test_a_card_that_is_too_old_is_found(tmp_path):
    assert "the card is sm_70" in check_on_gpus(tmp_path, 1, gpus=1, capability=70)


def test_an_nccl_error_is_a_finding_with_its_cause(tmp_path, monkeypatch):
    def fail(_):
        raise DistBackendError("NCCL error: unhandled\nLast error:\nCannot extend /dev/shm/nccl-x")

    monkeypatch.setattr(check, "_all_reduce", fail)
    with pytest.raises(PipelineError):
        check.check_cluster(tmp_path)
    findings = (tmp_path / check.FINDINGS).read_text()
    assert re.search(r"FAIL  All-reduce: .*Cannot extend /dev/shm/nccl-x.*NCCL_SHM", findings)


def test_a_file_system_without_flock_passes_with_a_note(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    assert "flock" not in check._locks(World(), tmp_path)
    monkeypatch.setattr(fcntl, "flock", no_flock)
    assert "only lock files are used" in check._locks(World(), tmp_path)
