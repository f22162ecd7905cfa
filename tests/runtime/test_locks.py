"""Locks on file systems whose flock is missing, or does not reach other nodes."""

import errno
import fcntl
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from pipeline.artifacts import locks
from pipeline.errors import InputError

LEASE_SECONDS = 2.0
HOLDER = f"""
import fcntl, socket, sys, time
from pathlib import Path
from pipeline.artifacts import locks

socket.gethostname = lambda: "another-node"
locks.LEASE_SECONDS = {LEASE_SECONDS}
with locks.locked(Path(sys.argv[1])):
    print("held", flush=True)
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)


@contextmanager
def held_from_another_node(folder):
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder], stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"held\n"
            yield holder
        finally:
            holder.kill()


def break_flock(monkeypatch, number):
    def flock(*_):
        if number:
            raise OSError(number, "no flock here")

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, None], ids=["none", "nfs", "local"])
def test_a_live_job_keeps_others_out_and_a_killed_one_does_not(tmp_path, monkeypatch, number):
    break_flock(monkeypatch, number)
    refused = pytest.raises(InputError, match="Another job")
    with held_from_another_node(tmp_path), refused, locks.locked(tmp_path, patience=1):
        pass
    assert "another-node" in (tmp_path / locks.LEASE_NAME).read_text()
    with locks.locked(tmp_path):
        assert "another-node" not in (tmp_path / locks.LEASE_NAME).read_text()


def test_a_suspended_job_keeps_its_folder_or_else_ends_when_it_wakes(tmp_path, monkeypatch):
    with held_from_another_node(tmp_path) as holder:
        holder.send_signal(signal.SIGSTOP)
        with pytest.raises(InputError, match="delete"), locks.locked(tmp_path, patience=0.1):
            pass
        break_flock(monkeypatch, errno.ENOSYS)
        with locks.locked(tmp_path):
            holder.send_signal(signal.SIGCONT)
            assert holder.wait(60) == 1
