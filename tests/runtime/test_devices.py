"""GPUs that are there, or were asked for, and that PyTorch cannot use."""

import os

import pytest
import torch

from pipeline.errors import PipelineError
from pipeline.runtime.devices import choose_device
from tests.simulated_gpu import environment
from tests.support import run, words

V100 = "echo 'Tesla V100-SXM2-32GB, 535.183.01'"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes a machine on which PyTorch has no GPU, and nvidia-smi runs the given shell line."""

    def make(nvidia_smi, visible=None):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    if torch.cuda.is_available():
        pytest.skip("this machine has a working GPU")
    return make


@pytest.mark.parametrize(
    ("nvidia_smi", "visible", "message"),
    [
        (V100, None, "V100-SXM2-32GB, 535.183.01"),
        ("echo 'Driver/library version mismatch'; exit 18", None, "version mismatch"),
        ("exit 9", "0,1", "PyTorch sees none"),
    ],
)
def test_unusable_gpus_are_an_error_that_names_the_cause(machine, nvidia_smi, visible, message):
    machine(nvidia_smi, visible)
    with pytest.raises(PipelineError, match=f"{message}.*install.sh.*CUDA_VISIBLE_DEVICES"):
        choose_device()


@pytest.mark.parametrize(
    ("nvidia_smi", "visible"),
    [(V100, ""), (V100, "-1"), (V100, "NoDevFiles"), ("echo No devices were found; exit 6", None)],
)
def test_the_cpu_is_used_where_gpus_are_hidden_or_absent_unless_required(
    machine, nvidia_smi, visible
):
    machine(nvidia_smi, visible)
    assert choose_device().type == "cpu"
    with pytest.raises(PipelineError, match="sees none"):
        choose_device(require_gpu=True)


@pytest.mark.parametrize(
    ("hardware", "message"),
    [
        ({"driver": 12040}, "driver on your system is too old (found version 12040)"),
        ({"capability": 70}, "the card is sm_70, and this build has kernels for sm_75"),
        ({"busy_gpu": 0}, "busy or unavailable"),
    ],
)
def test_training_on_an_unusable_gpu_stops_before_it_writes(source, tmp_path, hardware, message):
    printed = run(*words(source, tmp_path), env=environment(**hardware), status=1)
    assert message in printed and "Traceback" not in printed and "Warning" not in printed
    assert not list(tmp_path.iterdir())
