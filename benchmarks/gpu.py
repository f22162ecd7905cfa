"""All that needs a GPU, in under eight minutes, with neither FFCV nor a network.

`python -m benchmarks.gpu [--out FILE.json]` runs each part in a process of its own, with a time
limit, and rewrites the file after each. Without a GPU it runs the same parts at a tiny size.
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

SECONDS = 470


def parts(on_gpu: bool, bench_file: Path) -> dict[str, list[str]]:
    """Arguments for Python, the most important first."""
    tiny = [] if on_gpu else ["model.name=small", "train.batch_size=2", "train.epochs=1"]
    bench = ["-m", "pipeline", "bench", f"--seconds={4 * on_gpu}", f"--out={bench_file}"]
    found = {
        "cifar10-ncat, eager": [*bench, "cifar10-ncat", *tiny],
        "beside the published step": [
            "-m",
            "benchmarks.step",
            "cifar10-ncat",
            *tiny,
            f"--steps={50 if on_gpu else 2}",
        ],
        "tests": ["-m", "pytest", "-q", "-n0", "-m", "gpu", "tests/training/test_compiled.py"],
        "cifar10-ncat, graphs": [*bench, "cifar10-ncat", *tiny, "train.compile=graphs"],
        "imagenet100-ncat, eager": [*bench, "imagenet100-ncat", *tiny],
        "fast suite": ["-m", "benchmarks.fast_suite", *([] if on_gpu else ["--tiny"])],
        "imagenet100-ncat, graphs": [*bench, "imagenet100-ncat", *tiny, "train.compile=graphs"],
    }
    if not on_gpu:  # There are no CUDA graphs to capture, so once is enough.
        del found["imagenet100-ncat, graphs"]
    return found


def main(out: Annotated[Path, typer.Option()] = Path("gpu-results.json")) -> None:
    on_gpu, deadline = torch.cuda.is_available(), time.monotonic() + SECONDS
    device = torch.cuda.get_device_name() if on_gpu else "CPU, at a tiny size"
    results: dict[str, object] = {"device": device, "torch": torch.__version__}
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "bench.json")
        for name, words in parts(on_gpu, figures).items():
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
