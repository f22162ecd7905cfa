"""Jobs that go to another cluster. That needs SLURM's accounting, so its commands are stand-ins."""

import json
import os
import sys

import pytest

from launchers.cluster import load_cluster
from pipeline.errors import InputError

SLURM = """
import json, os, re, sys
from pathlib import Path

program, words = Path(sys.argv[0]).name, sys.argv[1:]
queue_file = Path(sys.argv[0]).with_name("queue.json")
queue = json.loads(queue_file.read_text())
script = Path(words[-1]).read_text() if words[-1].endswith(".sh") else ""
named = re.findall(r"--clusters=(\\S+)", f"{script} {' '.join(words)}")
asked = named[-1] if named else os.environ.get("SLURM_CLUSTERS")
choices = (asked or os.environ["HOME_CLUSTER"]).split(",")
cluster = min(choices, key=lambda name: len(queue[name]))

if program == "scontrol":
    print("ClusterName             =", cluster)
elif program == "sbatch" and script:
    job = str(100 + len(queue[cluster]))
    queue[cluster][job] = "PENDING"
    print(f"Submitted batch job {job}" + (f" on cluster {cluster}" if asked else ""))
elif program == "squeue" and "SQUEUE_PARTITION" not in os.environ:
    print(f"CLUSTER: {cluster}" if asked else "")
    for job, state in queue[cluster].items():
        print(f"{job}|{state}|Priority\\n{job}_0|{state}|Priority")
elif program == "scancel":
    queue[cluster] |= {job: "CANCELLED" for job in words if job in queue[cluster]}
queue_file.write_text(json.dumps(queue))
"""


@pytest.fixture
def queues(tmp_path, monkeypatch):
    for program in ("sbatch", "squeue", "scancel", "scontrol"):
        (tmp_path / program).write_text(f"#!{sys.executable} -IS{SLURM}")
        (tmp_path / program).chmod(0o755)
    (tmp_path / "queue.json").write_text(json.dumps({"home": {}, "other": {}, "third": {}}))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HOME_CLUSTER", "home")
    monkeypatch.chdir(tmp_path)
    return lambda: json.loads((tmp_path / "queue.json").read_text())


@pytest.mark.parametrize(
    ("text", "at_submit", "afterwards"),
    [
        ("defaults: {sbatch: {clusters: other}}", {}, {}),
        ("train: {sbatch: {cluster: 'other,third'}}", {}, {"SQUEUE_PARTITION": "debug"}),
        ("{}", {"SLURM_CLUSTERS": "other"}, {}),
        ("{}", {"SBATCH_CLUSTERS": "other"}, {"SLURM_CLUSTERS": "third"}),
        ("{}", {"HOME_CLUSTER": "other"}, {}),
    ],
)
def test_every_command_asks_the_cluster_that_the_jobs_went_to(
    launch, queues, source, tmp_path, monkeypatch, text, at_submit, afterwards
):
    (tmp_path / "cluster.yaml").write_text(text)
    words = ("submit", "cifar10-small", "--cluster=cluster.yaml", "--data", source, "--out=run")
    with monkeypatch.context() as patch:
        for name, value in at_submit.items():
            patch.setenv(name, value)
        launch(*words)
    for name, value in afterwards.items():
        monkeypatch.setenv(name, value)
    assert launch("status", "run").count(" pending ") == 3
    assert "still has live jobs" in launch(*words, status=2)
    launch("cancel", "run")
    cancelled = dict.fromkeys(["100", "101", "102"], "CANCELLED")
    assert queues() == {"home": {}, "other": cancelled, "third": {}}


def test_stages_on_different_clusters_are_refused(tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text("train: {sbatch: {clusters: a}}\nreport: {sbatch: {clusters: b}}")
    with pytest.raises(InputError, match=r"different clusters \(a and b\)"):
        load_cluster(str(path))
