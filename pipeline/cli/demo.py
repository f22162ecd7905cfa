import os
import subprocess
from pathlib import Path
from typing import Annotated

from pipeline.cli.app import path_option
from pipeline.cli.evaluate import evaluate
from pipeline.cli.report import report
from pipeline.errors import PipelineError
from pipeline.runtime.torchrun import torchrun_command

RECIPE = Path(__file__).with_name("demo.yaml")


def demo(
    out: Annotated[Path, path_option("DIR", "The folder to work in. Default: ncat-demo.")] = Path(
        "ncat-demo"
    ),
) -> None:
    """Run the whole pipeline on handwritten digits, and compare plain training with NCAT."""
    from pipeline.artifacts.files import claim_folder
    from pipeline.data.contents import Contents
    from pipeline.data.sources.digits import read_digits
    from pipeline.data.store.writing import write_store

    data, runs = out / "digits", [out / "plain", out / "ncat"]
    claim_folder(out, data.name, "the demo's folder")
    print(f"== Preparing scikit-learn's digits in {data}", flush=True)
    write_store(Contents.of(read_digits()), data)
    for run in runs:
        print(f"\n== Training {run.name} on two ranks", flush=True)
        _train_on_two_ranks(data, run)
    for run in runs:
        print(f"\n== Evaluating {run.name}", flush=True)
        evaluate(run, suite="fast", images=200, curve_images=50)
    print("\n== Report", flush=True)
    report(runs, out / "report")


def _train_on_two_ranks(data: Path, run: Path) -> None:
    train = ["-m", "pipeline", "train", str(RECIPE), f"--data={data}", f"--out={run}"]
    # On the CPU, since few machines have the two GPUs that two ranks would need.
    settings = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [*torchrun_command(2), *train, f"method.name={run.name}"]
    if subprocess.run(command, env=os.environ | settings, check=False).returncode:
        raise PipelineError("The demo's training failed, with the error above.")
