"""Which PyTorch install.sh asks for. Python, pip and nvidia-smi are stand-ins."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

CHECKOUT = Path(__file__).parents[1]
PYTHON = """#!/bin/sh
echo "$*" >>"$LOG"
if [ "$2" = venv ]; then rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; fi
"""
NVIDIA_SMI = """#!/bin/sh
case "$DRIVER $1" in
  " "*) echo "No devices were found"; exit 6 ;;
  *driver_version) for card in $CARDS; do echo "$DRIVER"; done ;;
  4*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2 ;;
  *) for card in $CARDS; do echo "$card"; done ;;
esac
"""


@pytest.fixture
def install(tmp_path):
    """Runs a copy of the script, and returns its output and the commands given to Python."""
    for name in ("install.sh", "requirements.txt", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    programs, log = tmp_path / ".conda/bin", tmp_path / "log"
    programs.mkdir(parents=True)
    (tmp_path / ".conda/complete").touch()
    for name, text in {"python": PYTHON, "g++": "", "nvidia-smi": NVIDIA_SMI}.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)

    def run(*options, driver="", cards="", status=0):
        log.write_text("")
        path = f"{programs}:{os.environ['PATH']}"
        done = subprocess.run(
            [tmp_path / "install.sh", *options],
            env={"PATH": path, "LOG": log, "DRIVER": driver, "CARDS": cards},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr + log.read_text()

    return run


@pytest.mark.parametrize(
    ("driver", "cards", "build"),
    [
        ("", "", "cu130"),
        ("580.65.06", "9.0 9.0", "cu130"),
        ("595.10", "7.5 12.0", "cu130"),
        ("535.183.01", "8.0", "cu126"),
        ("580.65.06", "8.6 7.0", "cu126"),
    ],
)
def test_the_build_suits_the_driver_and_every_card(install, driver, cards, build):
    printed = install(driver=driver, cards=cards)
    assert f"PyTorch ({build})" in printed and "--requirement requirements.txt" in printed
    assert ("--index-url" in printed) == ("whl/cu126 torch==" in printed) == (build == "cu126")


@pytest.mark.parametrize(
    ("driver", "cards"), [("470.82", "7.0"), ("570.86", "12.0"), ("580.65", "7.0 10.0")]
)
def test_a_machine_that_no_build_suits_is_told_so_before_any_download(install, driver, cards):
    printed = install(driver=driver, cards=cards, status=1)
    assert f"suits driver {driver[:3]}" in printed and "pip" not in printed


def test_a_choice_is_kept_until_another_is_made(install):
    install()
    assert "venv --clear" in (printed := install("--torch", "cu126")) and "whl/cu126" in printed
    assert "Already installed" in install(driver="580.65", cards="9.0")
    assert "PyTorch (cu130)" in install("--torch=auto", driver="580.65", cards="9.0")
    assert "whl/cpu" in install("--torch=cpu", driver="470.82", cards="3.5")
    assert "Usage" in install("--torch=cu118", status=2)


def test_the_limits_in_the_script_are_those_that_pytorch_states():
    if not hasattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC"):
        pytest.skip("this PyTorch does not list its builds")
    builds = torch.cuda.PYTORCH_RELEASES_CODE_CC
    legacy, current = (builds[version]["x86_64"] for version in ("12.6", "13.0"))
    script = (CHECKOUT / "install.sh").read_text()
    assert f"oldest >= {min(current)}))" in script
    assert f"oldest >= {min(legacy)} && newest < {max(legacy) + 10}))" in script
