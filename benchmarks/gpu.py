"""Every measurement that needs a GPU, in under eight minutes, with neither FFCV nor a network.

`python -m benchmarks.gpu [--out FILE.json]` runs each part in a process of its own, with a time
limit, and rewrites the file after each. Without a GPU it runs the first three at a tiny size.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import torch
import typer

from pipeline.runtime.torchrun import torchrun_command

SECONDS = 470


def parts(gpus: int, bench_file: Path) -> dict[str, list[str]]:
    """Arguments for Python, the most important first."""
    tiny = [] if gpus else ["model.name=wrn-10-1", "train.batch_size=2"]
    bench = ["-m", "pipeline", "bench", f"--seconds={4 if gpus else 0}", f"--out={bench_file}"]
    cifar, step = [*bench, "cifar10-ncat", *tiny], ["-m", "benchmarks.step", "cifar10-ncat", *tiny]
    found = {
        "cifar10-ncat": cifar,
        "beside the published step": [*step, f"--steps={100 if gpus else 2}"],
        "fast suite": ["-m", "benchmarks.fast_suite", *([] if gpus else ["--tiny"])],
    }
    if gpus > 1:
        found[f"cifar10-ncat on {gpus} GPUs"] = [*torchrun_command(gpus)[1:], *cifar]
    if gpus:
        found["cifar10-ncat, eager"] = [*cifar, "train.compile=false"]
        found["imagenet100-ncat"] = [*bench, "imagenet100-ncat", "train.compile=capture"]
        found["tests"] = ["-m", "pytest", "-q", "-n0", "-m", "gpu", "tests/training"]
        found["cifar10-ncat, fused"] = [*cifar, "train.compile=graphs"]
    return found


def main(out: Annotated[Path, typer.Option()] = Path("gpu-results.json")) -> None:
    gpus, deadline = torch.cuda.device_count(), time.monotonic() + SECONDS
    device = torch.cuda.get_device_name() if gpus else "CPU, at a tiny size"
    results: dict[str, object] = {"device": device, "torch": torch.__version__}
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "bench.json")
        for name, words in parts(gpus, figures).items():
            figures.unlink(missing_ok=True)
            started, limit = time.monotonic(), max(1, min(180, deadline - time.monotonic()))
            # `timeout` ends a part's own children too, such as the compiler's workers.
            command = ["timeout", "--signal=KILL", f"{limit:.0f}", sys.executable, *words]
            done = subprocess.run(
                command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            results[name] = {
                "status": done.returncode,
                "seconds": round(time.monotonic() - started),
                "figures": json.loads(figures.read_text()) if figures.exists() else None,
                "output": done.stdout[-4000:].splitlines(),
            }
            failed += [name] if done.returncode else []
            out.write_text(json.dumps(results, indent=2, ensure_ascii=False), encoding="utf-8")
            print(f"== {name}\n{done.stdout[-1500:]}", flush=True)
    if failed:
        sys.exit(f"Failed or out of time: {'; '.join(failed)}. See {out}.")


if __name__ == "__main__":
    typer.run(main)
