"""The job behind `ncat-launch check`: each thing that a long run needs, tried for a moment."""

import socket
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from pipeline.artifacts.files import write_text
from pipeline.artifacts.metrics import read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.data.loading.order import SampleOrder
from pipeline.data.store.reading import Store, require_ffcv
from pipeline.data.store.writing import Contents, write_store
from pipeline.errors import PipelineError
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.stopping import StopRequest, stop_requests
from pipeline.runtime.world import World, joined_world
from pipeline.training.start import train

FINDINGS = "check.txt"
MEGABYTES = 45  # ResNet-18's gradients
SECONDS_FOR_FILES = 60


def check_cluster(out: Path, expect_gpu: bool) -> None:
    with stop_requests() as stop, joined_world() as world:
        checks: dict[str, Callable[[], str]] = {
            "Devices": lambda: _devices(world, expect_gpu),
            "All-reduce": lambda: _all_reduce(world),
            "Shared folder": lambda: _shared_folder(world, out),
            "FFCV": lambda: _ffcv(world, out / "digits"),
            "Training": lambda: _training(world, out, stop),
        }
        findings = ""
        for name, check in checks.items():
            try:
                findings += f"ok    {name}: {check()}\n"
            except PipelineError as error:
                findings += f"FAIL  {name}: {error}\n"
                raise
            finally:
                if world.is_main:
                    write_text(out / FINDINGS, findings)


def _devices(world: World, expect_gpu: bool) -> str:
    on_gpu = world.device.type == "cuda"
    name = (
        torch.cuda.get_device_name(world.device)
        if on_gpu
        else f"{torch.get_num_threads()} thread(s)"
    )
    identity = str(torch.cuda.get_device_properties(world.device).uuid) if on_gpu else None
    lines = world.gather(
        f"\n        rank {world.rank}: {socket.gethostname()}, {world.device}, {name}"
    )
    gpus = world.gather(identity)
    if expect_gpu and None in gpus:
        raise PipelineError(
            f"GPUs were requested, but PyTorch sees none. Check the driver.{''.join(lines)}"
        )
    if on_gpu and len(set(gpus)) < world.size:
        raise PipelineError(f"Two ranks have the same GPU.{''.join(lines)}")
    return f"{world.size} rank(s), {choose_precision('auto', world)}{''.join(lines)}"


def _all_reduce(world: World) -> str:
    if world.size == 1:
        return "one rank, so there is nothing to exchange"
    seconds = []
    for _ in range(6):
        values = torch.full((MEGABYTES * 250_000,), world.rank + 1.0, device=world.device)
        world.any(False)  # So that all start together.
        started = time.perf_counter()
        world.sum(values)[0].item()
        seconds.append(time.perf_counter() - started)
        if world.any(bool((values != world.size * (world.size + 1) / 2).any())):
            raise PipelineError("The sum over the ranks came out wrong.")
    typical = float(np.median(seconds[1:]))
    bandwidth = 2 * (world.size - 1) / world.size * MEGABYTES / 1000 / typical
    return f"{MEGABYTES} MB in {1000 * typical:.1f} ms, a bus bandwidth of {bandwidth:.2f} GB/s"


def _shared_folder(world: World, out: Path) -> str:
    token = uuid.uuid4().hex
    write_text(out / "shared" / token, "")
    tokens, deadline = set(world.gather(token)), time.monotonic() + SECONDS_FOR_FILES
    while (
        unseen := tokens - {path.name for path in (out / "shared").iterdir()}
    ) and time.monotonic() < deadline:
        time.sleep(0.5)
    if world.any(bool(unseen)):
        raise PipelineError(
            f"Not every rank sees the others' files in {out}. Use a shared file system."
        )
    return f"every rank sees every rank's file in {out}"


def _ffcv(world: World, folder: Path) -> str:
    from pipeline.data.sources.digits import read_digits  # scikit-learn is slow to import.

    require_ffcv()
    digits, order = read_digits(), SampleOrder(0, 64, 64)
    world.on_main(lambda: write_store(Contents.of(digits), folder))
    ((images, _),) = order.batches(Store(folder), range(1), slice(None), world.device)
    ((expected, _),) = order.batches(digits, range(1), slice(None), world.device)
    if world.any(not torch.equal(images, expected)):
        raise PipelineError("FFCV delivered other pixels than were stored.")
    return f"every rank got the right batch on its {images.device.type}"


def _training(world: World, out: Path, stop: StopRequest) -> str:
    slot = max(2, min(16, 256 // world.size))
    sizes = [
        f"train.micro_batch={slot}",
        f"method.group_size={slot}",
        f"train.batch_size={slot * world.size}",
    ]
    settings = [
        *sizes,
        f"data.train_images={2 * slot * world.size}",
        "train.epochs=5",
        "data.validation_images=16",
    ]
    run = RunFolder(out / f"run-{world.on_main(lambda: uuid.uuid4().hex[:8])}")
    train(load_recipe("cifar10-small", settings), out / "digits", run.path, world, stop)
    last = world.on_main(lambda: [line for line in read_metrics(run.metrics) if "loss" in line][-1])
    return f"{last['step']} NCAT steps, a validation and a checkpoint"
