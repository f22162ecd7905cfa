"""The compiled step. On a machine with a GPU these run there."""

import json

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.utils import parameters_to_vector

from pipeline import load_model
from pipeline.artifacts.metrics import read_metrics
from pipeline.errors import Stopped
from pipeline.runtime.world import World
from pipeline.training.forms import FORMS
from tests.support import StopAfter, make_step, random_pixels, run, train_here, words

ON_GPU = torch.cuda.is_available()
TINY_NETWORK = """
from torch import nn

def build(classes):
    layers = nn.Conv2d(3, 8, 4, 4, bias=False), nn.BatchNorm2d(8), nn.SiLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(512, classes))
"""


@pytest.fixture
def take_steps(tmp_path):
    """From mid-run, on two micro-batches. Returns the step and its change of weights."""
    (tmp_path / "net.py").write_text(TINY_NETWORK)
    torch.compiler.reset()

    def take(precision, *overrides, form="false"):
        settings = [f"model.name={tmp_path}/net.py:build", "train.batch_size=32"]
        settings += ["train.micro_batch=16", "train.learning_rate=0.003", *overrides]
        world = World.from_environment()
        step = make_step(
            *settings, precision=precision, recipe="cifar10-ncat", side=32, world=world
        )
        first = parameters_to_vector(step.model.parameters())
        if precision == "fp16":
            step.updater.scaler.load_state_dict(step.updater.scaler.state_dict() | {"scale": 256.0})
        step.use(FORMS[form])
        step.on_failure = pytest.fail
        batch = [each.to(world.device) for each in random_pixels(32, side=32)]
        for number in range(50, 54):
            step(number, batch)
        return step, parameters_to_vector(step.model.parameters()) - first, batch

    return take


@pytest.mark.parametrize(
    ("precision", "method", "graphs"),
    [("fp16", "ncat", 2), ("fp16", "mast", 1), ("fp32", "rfgsm", 1), ("bf16", "pgd", 2)],
)
def test_there_is_one_graph_for_each_threat_with_no_break_and_no_recompiling(
    take_steps, precision, method, graphs
):
    counter = CompileCounterWithBackend("aot_eager")
    with (
        torch.compiler.set_stance(force_backend=counter),
        torch._dynamo.error_on_graph_break(True),
    ):
        step, compiled, _ = take_steps(precision, f"method.name={method}", form="true")
    assert counter.frame_count == graphs
    eager_step, eager, _ = take_steps(precision, f"method.name={method}")
    assert (compiled - eager).norm() < 0.05 * eager.norm()
    buffers = (dict(each.model.named_buffers()) for each in (step, eager_step))
    torch.testing.assert_close(*buffers, atol=0.01, rtol=0)


def test_a_pass_that_is_compiled_alone_can_serve_both_the_attack_and_the_loss(take_steps):
    settings = "fp32", "method.name=mast", "train.awp=0.005"
    with torch.compiler.set_stance(force_backend="aot_eager"):
        _, compiled, _ = take_steps(*settings, form="true")
    _, eager, _ = take_steps(*settings)
    assert (compiled - eager).norm() < 0.05 * eager.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["true", "capture", "graphs"] if ON_GPU else ["true"])
def test_the_compiled_step_agrees_with_the_eager_float32_one(take_steps, mode):
    threats = [] if ON_GPU else ["method.threats=l1"]
    exact, expected, _ = take_steps("fp32", *threats)
    step, found, _ = take_steps("bf16", *threats, form=mode)
    rounding = (take_steps("bf16", *threats)[1] - expected).norm()
    assert (found - expected).norm() < 1.5 * rounding < 0.4 * expected.norm()
    assert step.metrics.take_means()["loss"] == pytest.approx(
        exact.metrics.take_means()["loss"], rel=0.01
    )
    torch.testing.assert_close(
        step.ema.model.state_dict(), exact.ema.model.state_dict(), atol=0.01, rtol=0
    )


@pytest.mark.gpu
@pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("method", ["ncat", "max"])
def test_a_step_never_waits_for_the_gpu(take_steps, precision, method):
    step, _, batch = take_steps(precision, f"method.name={method}")
    torch.cuda.set_sync_debug_mode("error")
    try:
        for number in range(54, 58):
            step(number, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    step.metrics.check()


def test_a_compiler_that_fails_costs_one_line_and_not_the_run(cli, source, tmp_path):
    def broken(graph, inputs):
        raise RuntimeError("no C++ compiler")

    torch.compiler.reset()
    short = ["train.steps=3", "data.validation_images=0"]
    with torch.compiler.set_stance(force_backend=broken):
        printed = cli(*words(source, tmp_path / "compiled", *short, "train.compile=true"))
    assert printed.count("Compiling failed") == 1
    eager = train_here(source, tmp_path / "eager", *short)
    torch.testing.assert_close(
        *(load_model(each).state_dict() for each in (eager, tmp_path / "compiled")), rtol=0, atol=0
    )


def test_bench_and_the_profiler_say_where_the_time_goes(cli, source, tmp_path):
    printed = cli(
        "bench", "cifar10-small", "--data", source, "--seconds=0", "--out", tmp_path / "b.json"
    )
    found = json.loads((tmp_path / "b.json").read_text())
    assert f"{found['images_per_second']:,.1f} images/s" in printed
    # 10.4 million multiplications and as many additions a pass, and eight passes.
    assert found["flops"] / found["images_per_second"] == pytest.approx(8 * 2 * 10.4e6, rel=0.02)

    cli(*words(source, tmp_path / "run", "train.profile_at=2", "data.validation_images=0"))
    events = json.loads((tmp_path / "run/trace.json").read_text())["traceEvents"]
    assert sum(event["name"].startswith("ProfilerStep") for event in events) == 6
    late = cli(*words(source, tmp_path / "late", "train.profile_at=99", "data.validation_images=0"))
    assert "No trace is made" in late


def test_a_compiled_fp16_run_resumes_on_two_ranks_with_two_micro_batches_each(source, tmp_path):
    (tmp_path / "net.py").write_text(TINY_NETWORK)
    settings = [
        f"model.name={tmp_path}/net.py:build",
        "train.precision=fp16",
        "train.micro_batch=8",
    ]
    settings += ["method.threats=linf", "data.validation_images=0", "train.learning_rate=0.01"]
    eager = train_here(source, tmp_path / "eager", *settings)
    with pytest.raises(Stopped, match="at step 2"):
        train_here(source, tmp_path / "compiled", *settings, stop=StopAfter(1))
    run(*words(source, tmp_path / "compiled", *settings, "train.compile=true"), ranks=2)
    losses = [
        [line["loss"] for line in read_metrics(each / "metrics.jsonl")]
        for each in (eager, tmp_path / "compiled")
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
