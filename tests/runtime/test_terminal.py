"""Losing the terminal, or the reader of a pipe, costs no work."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.metrics import read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.runtime.stopping import hangups_ignored, stop_requests
from tests.support import ENVIRONMENT, command, kill_tree, wait_for, words

NO_CHECKPOINTS = ["train.checkpoint_every=100000", "data.validation_images=0"]


@contextmanager
def in_terminal(*words, ranks=None):
    """Yields the job and its terminal's other end. Closing that is what a dropped ssh link does."""
    master, terminal = pty.openpty()
    job = psutil.Popen(
        ["setsid", "--ctty", *command(*words, ranks=ranks)],
        env=os.environ | ENVIRONMENT | {"TERM": "xterm"},
        # If the tests run under nohup, the job would inherit that and rightly go on.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
    )
    os.close(terminal)
    with os.fdopen(master, "rb", buffering=0) as screen:
        try:
            yield job, screen
        finally:
            kill_tree(job)


def watch(screen, condition):
    os.set_blocking(screen.fileno(), False)
    wait_for(lambda: screen.read(65536) is None and condition())


@pytest.mark.parametrize("ranks", [None, 2])
def test_training_saves_when_its_terminal_closes(source, tmp_path, ranks):
    train = words(source, tmp_path, *NO_CHECKPOINTS, "train.epochs=1000")
    with in_terminal(*train, ranks=ranks) as (job, screen):
        watch(screen, lambda: read_metrics(tmp_path / "metrics.jsonl"))
        screen.close()
        status = job.wait(120)
    assert status == (1 if ranks else 75)
    last_logged = read_metrics(tmp_path / "metrics.jsonl")[-1]["step"]
    assert load_checkpoint(tmp_path / "checkpoints")[1].step >= last_logged


def test_an_evaluation_stops_where_it_can_resume_when_its_terminal_closes(trained, tmp_path):
    options = ["--suite=fast", "--chunk-size=2", "--curve-images=0", f"--out={tmp_path}"]
    with in_terminal("evaluate", trained, *options) as (job, screen):
        watch(screen, lambda: list(tmp_path.glob("chunks/0*")))
        screen.close()
        assert job.wait(120) == 75


@pytest.mark.parametrize("ranks", [None, 2])
def test_training_goes_on_when_nobody_reads_its_output(source, tmp_path, ranks):
    with subprocess.Popen(
        command(*words(source, tmp_path, *NO_CHECKPOINTS), ranks=ranks),
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as job:
        job.stdout.close()
    assert job.returncode == 0 and RunFolder(tmp_path).is_finished()


def test_under_nohup_a_hangup_is_no_request_to_stop():
    with hangups_ignored(), stop_requests() as stop:
        signal.raise_signal(signal.SIGHUP)
        assert not stop.is_set


@pytest.mark.parametrize(("policy", "spins"), [(None, "1000"), ("ACTIVE", "30000000000")])
def test_openmp_spins_only_briefly_unless_the_user_chose_otherwise(tmp_path, policy, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= {"OMP_DISPLAY_ENV": "verbose"} | ({"OMP_WAIT_POLICY": policy} if policy else {})
    done = subprocess.run(
        [sys.executable, "-m", "pipeline", "export", tmp_path, "--out", tmp_path / "model.pt2"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr
