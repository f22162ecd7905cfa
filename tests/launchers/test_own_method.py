"""A researcher's own method, outside the checkout, with the pipeline installed from its wheel."""

import csv
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from pipeline.artifacts.metrics import read_metrics
from pipeline.runtime.torchrun import torchrun_command
from tests.support import ENVIRONMENT, same_files, wait_for

pytestmark = pytest.mark.slurm

CHECKOUT = Path(__file__).parents[2]
RECIPE = ["cifar10-small", "method.name=my_loss.py:Pairing", "method.steps=1", "train.epochs=8"]
RECIPE += ["train.batch_size=32", "train.micro_batch=16", "train.precision=fp32"]
RECIPE += ["data.train_images=256", "data.validation_images=0", "train.log_every=1"]
EVALUATION = ["--suite=fast", "--threat=linf=0.05", "--images=8"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The programs of a new environment that has our wheel, and borrows the other packages."""
    work = tmp_path_factory.mktemp("wheel")
    source, prefix = work / "source", work / "environment"
    for package in ("pipeline", "launchers", "cluster_configs"):
        shutil.copytree(CHECKOUT / package, source / package)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    venv.create(prefix, symlinks=True)
    pip, offline = [sys.executable, "-I", "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", source], cwd=work, check=True)
    install = ["--python", prefix / "bin/python", "install", *offline, *work.glob("*.whl")]
    subprocess.run([*pip, *install], env={"PATH": os.environ["PATH"]}, check=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "others.pth").write_text(sysconfig.get_path("purelib"))
    return prefix / "bin"


def test_it_trains_on_two_ranks_resumes_is_swept_and_is_not_needed_afterwards(
    slurm, installed, source, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    example = (CHECKOUT / "examples/own_method.py").read_text()
    Path("my_loss.py").write_text(example.replace("LogitPairing", "Pairing"))

    def start(program, *words):
        return subprocess.Popen(
            [installed / program, *words],
            env=os.environ | ENVIRONMENT,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(*words):
        printed, _ = (process := start(*words)).communicate(timeout=900)
        assert process.returncode == 0, printed
        return printed

    train = ["python", *torchrun_command(2)[1:], "-m", "pipeline", "train", *RECIPE]
    train += ["method.strength=2", f"--data={source}", "--out=resumed"]
    first = start(*train)
    wait_for(lambda: first.poll() is not None or read_metrics(Path("resumed/metrics.jsonl")))
    first.terminate()
    assert "Stopped and saved" in first.communicate(timeout=120)[0]
    assert "Resuming at step" in run(*train)

    Path("cluster.yaml").write_text("train: {nodes: 2, sbatch: {begin: now+3600}}")
    submit = ["submit", *RECIPE, *EVALUATION, "--cluster=cluster.yaml", f"--data={source}"]
    queued = run("ncat-launch", *submit, "--out=sweep", "--sweep=method.strength=0,2")
    Path("my_loss.py").unlink()
    for job in re.findall(r"^train .*: job (\d+)", queued, re.MULTILINE):
        slurm.ask("scontrol", "update", f"job={job}", "StartTime=now")
    run("ncat-launch", "status", "sweep", "--wait")

    runs = [tmp_path / f"sweep/method.strength={strength}" for strength in (0, 2)]
    same_files(tmp_path / "resumed", runs[1])
    assert len({(each / "checkpoints/last.safetensors").read_bytes() for each in runs}) == 2
    run("ncat-pipeline", "evaluate", "resumed", *EVALUATION)
    run("ncat-pipeline", "report", "resumed", "sweep", "--out=report")
    with Path("report/report.csv").open() as file:
        models = {row["model"] for row in csv.DictReader(file)}
    assert len(models) >= 3 and "resumed" in models
    # The launcher and `evaluate` give the same evaluation the same folder.
    (ours,), (launched,) = (list(each.glob("evaluations/*")) for each in (Path("resumed"), runs[1]))
    assert ours.name == launched.name
