"""The captured step equals the eager one, and `train.compile=auto` takes it only when it does."""

from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.launches import host_costs
from pipeline.artifacts.metrics import read_metrics
from pipeline.errors import Stopped
from pipeline.methods import METHODS
from pipeline.methods.ncat import NCAT
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.graphs import WARM_UP_RUNS, Graphs
from pipeline.runtime.logs import log_to_console
from pipeline.runtime.stopping import StopRequest
from pipeline.runtime.world import joined_world
from pipeline.training import trial
from pipeline.training.start import train
from tests.simulated_gpu import call, simulated
from tests.support import StopAfter

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = [
    *(
        f"model.name={Path(__file__).with_name('network.py')}:build",
        "train.batch_size=4",
        "train.micro_batch=4",
    ),
    *("data.train_images=40", "data.validation_images=0", "train.log_every=2"),
    "train.learning_rate=0.02",
]
SHORT, ENDLESS = "train.steps=10", "train.steps=1000"


class WithPlantedFloat(NCAT):
    """Its loss reads λ as a Python float, which a capture freezes."""

    def schedule(self, progress):
        values = super().schedule(progress)
        self.planted = values["lambda"]
        return values

    def loss(self, model, batch, adversary):
        adversary.schedule["lambda"].fill_(self.planted)
        return super().loss(model, batch, adversary)


class WithCounter(NCAT):
    """Its loss is NCAT's for longer than any trial lasts."""

    def setup(self, model):
        self.calls = 0

    def loss(self, model, batch, adversary):
        self.calls += 1
        assert self.calls < 1000
        return super().loss(model, batch, adversary)


PLANTED = f"method.name={__file__}:WithPlantedFloat"


def train_in_turn(data, jobs):
    """Each job is a folder, overrides, the step to stop at, and any changes to the hardware.

    Returns the counts of each job.
    """
    from tests.simulated_gpu.runtime import counting, hardware, totals

    # The trial's clock counts launches, so that its choice does not follow this machine's load.
    trial.time = SimpleNamespace(perf_counter=lambda: 1e-5 * totals()["launches"])
    log_to_console()
    usual, found = vars(hardware).copy(), []
    with joined_world() as world:
        for out, overrides, steps, faults in jobs:
            vars(hardware).update(usual | faults)
            recipe = load_recipe("cifar10-small", [*SMALL, *overrides])
            with counting() as counts, suppress(Stopped):
                train(recipe, data, out, world, StopAfter(steps - 1) if steps else StopRequest())
            found.append(vars(counts))
    return found


def job(out, *overrides, stop_after=None, **faults):
    return out, overrides, stop_after, faults


def both_forms(folder, *overrides):
    return [
        job(folder / form, *overrides, f"train.compile={form}") for form in ("false", "capture")
    ]


def assert_same_run(*runs):
    """Bit for bit, in the last checkpoint's tensors and in the logged figures."""
    torch.testing.assert_close(
        *(load_file(max(run.glob("checkpoints/step-*"))) for run in runs), rtol=0, atol=0
    )
    timeless = dict.fromkeys(["images_per_second", "data_wait"])
    first, second = (
        [line | timeless for line in read_metrics(run / "metrics.jsonl")] for run in runs
    )
    assert first == second


def log_of(run):
    return (run / "train.log").read_text()


def test_fifty_replayed_steps_equal_eager_ones_unless_a_float_is_planted(source, tmp_path):
    """The radius rises for 30 steps. There is a validation after 30, and a resume after 35."""
    settings = ["train.steps=62", "method.radius_ramp=0.5", "data.validation_images=2"]
    settings += ["train.validate_every=3", "train.on_collapse=continue"]
    eager, replayed = both_forms(tmp_path, *settings)
    stopped = job(replayed[0], *replayed[1], stop_after=35)
    planted = both_forms(tmp_path / "planted", SHORT, PLANTED)
    [counts] = call(train_in_turn, source, [eager, stopped, replayed, *planted])
    assert counts[0]["replays"] == 0 and counts[1]["replays"] + counts[2]["replays"] >= 50
    assert "Validation after epoch 3" in log_of(replayed[0]) and "Resuming" in log_of(replayed[0])
    assert_same_run(eager[0], replayed[0])
    with pytest.raises(AssertionError):
        assert_same_run(tmp_path / "planted/false", tmp_path / "planted/capture")


def with_two_attack_steps(name):
    kind = METHODS.built_in[name]
    fewer = [f"method.{key}=2" for key in ("steps", "l1_steps") if key in kind.setting_names()]
    return [f"method.name={name}", *fewer, "train.warmup=0.25", "model.weights=null"]


VARIANTS = {
    "three micro-batches": ["train.batch_size=12"],
    "muon": ["train.optimizer=muon"],
    "adamw, clipped": ["train.optimizer=adamw", "train.clip_grad=0.5", "train.schedule=cosine"],
    "fp16 with muon": ["train.precision=fp16", "train.optimizer=muon"],
    "fp16 with adamw": ["train.precision=fp16", "train.optimizer=adamw"],
    "awp and cutmix": ["train.awp=0.01", "data.cutmix=0.5", "train.label_smoothing=0.1"],
    "a user's method": [f"method.name={EXAMPLES}/own_method.py:LogitPairing"],
    # E-AT is APGD from given weights. RAMP's epoch ends after ten steps.
    **{
        name: with_two_attack_steps(name)
        for name in METHODS.built_in
        if name not in ("ncat", "eat")
    },
}


@pytest.fixture(scope="module")
def variants(source, tmp_path_factory):
    """One process trains them all."""
    folder = tmp_path_factory.mktemp("variants")
    pairs = [both_forms(folder / name, "train.steps=12", *each) for name, each in VARIANTS.items()]
    [counts] = call(train_in_turn, source, [each for pair in pairs for each in pair])
    return folder, dict(zip(VARIANTS, counts[1::2], strict=True))


@pytest.mark.parametrize("name", VARIANTS)
def test_every_kind_of_step_replays_bit_for_bit(variants, name):
    folder, counts = variants
    assert counts[name]["replays"] >= 4, log_of(folder / name / "capture")
    assert_same_run(folder / name / "false", folder / name / "capture")


def test_auto_keeps_a_right_graph_and_otherwise_runs_as_an_eager_run_does(source, tmp_path):
    cases = {
        "eager": (["train.compile=false"], {}),
        "works": ([], {}),
        "raises": ([], {"capture": "raises"}),
        "wrong": ([], {"capture": "wrong"}),
        "forced": (["train.compile=capture"], {"capture": "raises"}),
    }
    jobs = [
        job(tmp_path / name, ENDLESS, *words, stop_after=8, **faults)
        for name, (words, faults) in cases.items()
    ]
    jobs += [
        job(tmp_path / "planted", ENDLESS, PLANTED, stop_after=1),
        job(tmp_path / "counts", ENDLESS, f"method.name={__file__}:WithCounter", stop_after=1),
        job(tmp_path / "rounding", ENDLESS, stop_after=1, deterministic=False),
        job(tmp_path / "short", SHORT),
        job(tmp_path / "resumed", ENDLESS, stop_after=1, capture="wrong"),
        job(tmp_path / "resumed", ENDLESS, stop_after=7),
    ]
    [counts] = call(train_in_turn, source, jobs)
    for name in [*cases, "resumed"]:
        assert_same_run(tmp_path / "eager", tmp_path / name)
    expected = {
        "works": ["runs as a CUDA graph"],
        "rounding": ["runs as a CUDA graph"],
        "raises": ["runs eagerly", "not permitted when stream is capturing"],
        "forced": ["Capturing failed", "runs eagerly"],
        "wrong": ["runs eagerly", "disagreed"],
        "planted": ["runs eagerly", "disagreed"],
        "counts": ["runs eagerly", "Python numbers"],
        "short": ["runs eagerly", "would not repay"],
    }
    for name, phrases in expected.items():
        assert all(phrase in log_of(tmp_path / name) for phrase in phrases), log_of(tmp_path / name)
    assert counts[-1]["captured_launches"] == 0  # The resumed run kept its choice, with no trial.


def test_two_ranks_replay_bit_for_bit_and_choose_alike_when_one_gpu_is_faulty(source, tmp_path):
    settings = [ENDLESS, "train.batch_size=16", "train.precision=fp16", "train.optimizer=muon"]
    jobs = [
        job(tmp_path / "eager", *settings, "train.compile=false", stop_after=8),
        job(tmp_path / "works", *settings, stop_after=8),
        job(tmp_path / "raises", *settings, stop_after=8, capture="raises", faulty_gpu=1),
        job(tmp_path / "wrong", *settings, stop_after=8, capture="wrong", faulty_gpu=1),
    ]
    call(train_in_turn, source, jobs, ranks=2)
    for name, form in (("works", "as a CUDA graph"), ("raises", "eagerly"), ("wrong", "eagerly")):
        assert f"runs {form}" in log_of(tmp_path / name)
        assert_same_run(tmp_path / "eager", tmp_path / name)


def test_a_compiler_that_fails_costs_a_line_in_the_log(source, tmp_path):
    forms = {"auto": "runs as a CUDA graph", "graphs": "Compiling failed", "false": "runs eagerly"}
    long = "train.steps=10000000"
    jobs = [job(tmp_path / each, long, f"train.compile={each}", stop_after=8) for each in forms]
    call(train_in_turn, source, jobs, compiler="raises")
    assert "as a fused CUDA graph it failed" in log_of(tmp_path / "auto")
    for form, phrase in forms.items():
        assert phrase in log_of(tmp_path / form)
        assert_same_run(tmp_path / "false", tmp_path / form)


def test_a_traced_step_is_captured_and_passes_the_trial(source, tmp_path):
    """Dynamo and AOTAutograd run as they would for Inductor, whose kernels cannot run here."""
    settings = ["train.steps=100000000", "method.threats=linf"]
    call(train_in_turn, source, [job(tmp_path, *settings, stop_after=1)], compiler="traces")
    assert " ms as a fused CUDA graph" in log_of(tmp_path)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_loop_launches_little_outside_graphs_and_never_waits(source, tmp_path, ranks):
    """The difference between two runs is ten replayed steps, with all that the loop does."""
    settings = [ENDLESS, "train.compile=capture", "train.log_every=100", "data.train_images=null"]
    jobs = [
        job(tmp_path / str(place), *settings, stop_after=steps)
        for place, steps in enumerate((8, 8, 18))
    ]
    for _, short, long in call(train_in_turn, source, jobs, ranks=ranks):
        assert long["replays"] - short["replays"] == 10 * ranks
        assert long["launches"] - short["launches"] <= 10 * 25
        assert long["waits"] == short["waits"]


def test_the_papers_recipe_stays_within_its_launches():
    [costs] = call(host_costs, 2, "cifar10-ncat")
    assert 500 < costs["Eager"].launches <= 1200 and costs["Replayed"].launches <= 25
    assert costs["Replayed"].replays == 1 and costs["Eager"].waits == costs["Replayed"].waits == 0


@simulated(gpus=1)
def test_the_steps_graph_outlives_the_many_graphs_of_validations():
    """PyTorch hands out the same 32 streams in turn, and a graph frees its stream's workspace."""
    count = torch.zeros((), device="cuda")

    def captured():
        graphs = Graphs(count.device)
        for _ in range(WARM_UP_RUNS + 1):
            graphs.run("add", lambda: count.add_(1))
        return graphs

    training = captured()
    for _ in range(40):
        captured()
    training.run("add", None)
    assert count.item() == 41 * (WARM_UP_RUNS + 1) + 1
