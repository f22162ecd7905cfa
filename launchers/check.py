"""The job behind `ncat-launch check`. It briefly tries each thing that a long run needs."""

import os
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from filelock import BaseFileLock, FileLock, Timeout

from pipeline.artifacts.files import write_text
from pipeline.artifacts.locks import LEASE_NAME, LOCK_NAME, lease, locked
from pipeline.artifacts.metrics import read_metrics
from pipeline.artifacts.runs import RunFolder
from pipeline.data.loading.order import SampleOrder
from pipeline.data.store.reading import Store, require_ffcv
from pipeline.data.store.writing import Contents, write_store
from pipeline.errors import PipelineError
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.faults import communication_errors_explained
from pipeline.runtime.network import INTERFACE_VARIABLE
from pipeline.runtime.precision import choose_precision
from pipeline.runtime.stopping import StopRequest, stop_requests
from pipeline.runtime.world import World, joined_world
from pipeline.training.start import train

FINDINGS = "check.txt"
MEGABYTES = 45  # ResNet-18's gradients
SECONDS_FOR_FILES = 60


def check_cluster(out: Path) -> None:
    """Run the checks in turn, and write one line for each. The first failure ends the job."""
    with stop_requests() as stop, joined_world() as world:
        checks: dict[str, Callable[[], str]] = {
            "Network": lambda: _network(world),
            "All-reduce": lambda: _all_reduce(world),
            "Devices": lambda: _devices(world),
            "Shared folder": lambda: _shared_folder(world, out),
            "Locks": lambda: _locks(world, out),
            "FFCV": lambda: _ffcv(world, out / "digits"),
            "Training": lambda: _training(world, out, stop),
        }
        findings = ""
        for name, check in checks.items():
            try:
                with communication_errors_explained():
                    findings += f"ok    {name}: {check()}\n"
            except PipelineError as error:
                findings += f"FAIL  {name}: {error}\n"
                raise
            finally:
                if world.is_main:
                    write_text(out / FINDINGS, findings)


def _lines(texts: list[str]) -> str:
    return "".join(f"\n        {text}" for text in dict.fromkeys(texts))


def _network(world: World) -> str:
    interface = os.environ.get(INTERFACE_VARIABLE, "the address of its host name")
    hosts = world.gather(f"{socket.gethostname()}: gloo uses {interface}")
    return f"the ranks reach each other{_lines(hosts)}"


def _devices(world: World) -> str:
    name, identity = f"{torch.get_num_threads()} thread(s)", None
    if world.device.type == "cuda":
        gpu = torch.cuda.get_device_properties(world.device)
        name, identity = f"{gpu.name}, sm_{gpu.major}{gpu.minor}", str(gpu.uuid)
    lines = _lines(
        world.gather(f"rank {world.rank}: {socket.gethostname()}, {world.device}, {name}")
    )
    gpus = list(filter(None, world.gather(identity)))
    if len(set(gpus)) < len(gpus):
        raise PipelineError(f"Two ranks have the same GPU.{lines}")
    precision = choose_precision("auto", world)
    return f"{world.size} rank(s), PyTorch {torch.__version__}, {precision}{lines}"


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


def _locks(world: World, out: Path) -> str:
    """While rank 0 holds the folder, every rank tries each of its two locks."""
    with ExitStack() as held:
        world.on_main(lambda: held.enter_context(locked(out)))
        flock_holds = _keeps_out(FileLock(out / LOCK_NAME, fallback_to_soft=False))
        if world.any(not _keeps_out(lease(out / LEASE_NAME))):
            raise PipelineError(
                f"Two ranks could hold the same lock in {out}. Use another file system."
            )
        note = "; flock does not, so only lock files are used" if world.any(not flock_holds) else ""
    return f"a locked folder keeps every rank out{note}"


def _keeps_out(lock: BaseFileLock) -> bool:
    try:
        with lock.acquire(blocking=False):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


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
    micro_batch = max(2, min(16, 256 // world.size))
    sizes = [
        f"train.micro_batch={micro_batch}",
        f"method.group_size={micro_batch}",
        f"train.batch_size={micro_batch * world.size}",
    ]
    settings = [
        *sizes,
        f"data.train_images={2 * micro_batch * world.size}",
        "train.epochs=5",
        "data.validation_images=16",
    ]
    run = RunFolder(out / f"run-{world.on_main(lambda: uuid.uuid4().hex[:8])}")
    train(load_recipe("cifar10-small", settings), out / "digits", run.path, world, stop)
    last = world.on_main(lambda: [line for line in read_metrics(run.metrics) if "loss" in line][-1])
    return f"{last['step']} NCAT steps, a validation and a checkpoint"
