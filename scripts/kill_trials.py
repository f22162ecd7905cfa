"""SIGKILL at seeded random moments, each followed by the same command.

`python -m scripts.kill_trials [--trials 50] [--seed 0]` fails unless the final files equal those
of an unbroken run every time. Commands run in forks of this process, so that the moments fall in
their work and not in Python's start-up.
"""

import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch
import typer
from PIL import Image

from pipeline.artifacts.files import PARTIAL_PREFIX
from pipeline.artifacts.metrics import read_metrics
from pipeline.cli import app
from pipeline.data.sources.digits import read_digits

_SLOW_TO_IMPORT = (
    *(
        "pipeline.data.store.beton",
        "pipeline.data.prepare",
        "pipeline.training.start",
        "torch._dynamo",
    ),
    *("pipeline.evaluation.joining", "pipeline.reporting.terminal"),
)
_RECIPE = [
    *("cifar10-small", "train.batch_size=16", "train.micro_batch=8", "method.group_size=8"),
    *("data.train_images=128", "train.epochs=3", "train.validate_every=1", "train.log_every=2"),
]
_EVALUATION = ["--suite=fast", "--images=24", "--chunk-size=4", "--curve-images=4"]


def stages(work: Path) -> dict[str, tuple[list[str], Path]]:
    """Each stage's command, and the folder that it writes."""
    store, run, scores, merged = (work / name for name in ("store", "run", "scores", "merged"))
    train = ["train", *_RECIPE, f"--data={store}"]
    return {
        "prepare": (["prepare", "folder", f"--source={work / 'images'}", f"--out={store}"], store),
        "train": ([*train, f"--out={run}", "train.checkpoint_every=5"], run),
        "save": ([*train, f"--out={work / 'saves'}", "train.checkpoint_every=2"], work / "saves"),
        "evaluate": (
            ["evaluate", str(run), *_EVALUATION, "--save-adversarials", f"--out={scores}"],
            scores,
        ),
        "aggregate": (["aggregate", str(merged)], merged),
    }


def final_files(folder: Path) -> dict[str, object]:
    """All but logs, locks, times and the older checkpoint."""
    files: dict[str, object] = {}
    older = sorted(folder.glob("checkpoints/step-*"))[:-1]
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        is_aside = path.suffix in (".log", ".lock") or path.name == ".lock" or "tensorboard" in name
        if path.name == "metrics.jsonl":
            timeless = dict.fromkeys(["images_per_second", "data_wait"])
            files[name] = [line | timeless for line in read_metrics(path)]
        elif path.is_file() and not is_aside and path not in older:
            files[name] = path.read_bytes()
    return files


def main(trials: int = 50, seed: int = 0) -> None:
    torch.set_num_threads(1)
    for module in _SLOW_TO_IMPORT:
        import_module(module)
    draws = random.Random(seed)
    with tempfile.TemporaryDirectory() as place:
        work = Path(place).resolve()
        _write_images(work / "images")
        commands, expected, seconds = stages(work), {}, {}
        for name, (words, folder) in commands.items():
            _reset(name, folder)
            started = time.monotonic()
            _finish(_start(words, work), work)
            seconds[name], expected[name] = time.monotonic() - started, final_files(folder)

        done = 0
        while done < trials:
            name = list(commands)[done % len(commands)]
            words, folder = commands[name]
            _reset(name, folder)
            process, moment = _start(words, work), draws.uniform(0, seconds[name])
            process.join(moment)
            while name == "save" and process.is_alive() and not _is_saving(folder):
                time.sleep(0.0005)
            process.kill()
            process.join()
            was_killed = process.exitcode != 0
            _finish(_start(words, work), work)
            found = final_files(folder)
            if changed := [
                key for key in found | expected[name] if found.get(key) != expected[name].get(key)
            ]:
                sys.exit(f"After a kill {moment:.2f} s into {name}, these differ: {changed}")
            if was_killed:
                done += 1
                print(f"{done}: {name}, killed after {moment:.2f} s: the same files", flush=True)


def _write_images(folder: Path) -> None:
    digits = read_digits().splits["train"][:400]
    for number, (image, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{number}.png")


def _reset(name: str, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if name == "aggregate":
        shutil.copytree(folder.with_name("scores") / "chunks", folder / "chunks")
        shutil.copy(folder.with_name("scores") / "plan.json", folder)


def _is_saving(folder: Path) -> bool:
    return any(folder.glob(f"checkpoints/{PARTIAL_PREFIX}*"))


def _start(words: list[str], work: Path) -> BaseProcess:
    def command() -> None:
        with (work / "output").open("w") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        app(words)

    process = multiprocessing.get_context("fork").Process(target=command)
    process.start()
    return process


def _finish(process: BaseProcess, work: Path) -> None:
    process.join()
    if process.exitcode:
        sys.exit(f"A command failed:\n{(work / 'output').read_text()}")


if __name__ == "__main__":
    typer.run(main)
