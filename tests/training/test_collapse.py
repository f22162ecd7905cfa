import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.artifacts.metrics import read_metrics
from pipeline.training import validator
from pipeline.training.collapse import Reading, find_collapse
from tests.support import words


@pytest.mark.parametrize(
    ("one_step", "multi_step", "training", "images", "fires"),
    [
        (0.73, 0.06, 0.7, 100, True),
        (0.42, 0.33, 0.5, 100, False),  # healthy
        (0.12, 0.02, 0.15, 100, False),  # not yet robust to anything
        (0.2, 0.05, 1.0, 100, False),  # a memorised training set
        (0.5, 0.0, 0.6, 2, False),  # too few images to tell
    ],
)
def test_only_a_gap_between_one_step_and_many_is_a_collapse(
    one_step, multi_step, training, images, fires
):
    readings = {"linf": Reading(0.5, 0.45, 1), "l1": Reading(one_step, multi_step, 1)}
    assert bool(find_collapse(readings, training, images)) == fires


def test_a_collapse_stops_the_run_keeps_the_good_average_and_is_said_everywhere(
    cli, source, tmp_path, monkeypatch
):
    """A real collapse takes minutes, so here the third validation is made to read as one."""
    calls, real = [], validator.take_readings

    def readings(*arguments):
        calls.append(real(*arguments))
        return calls[-1] if len(calls) < 3 else {"l1": Reading(0.9, 0.0, 9)}

    monkeypatch.setattr(validator, "take_readings", readings)
    run = tmp_path / "run"
    command = words(source, run, "train.epochs=4")
    message = "Catastrophic overfitting by step 24: under l1"
    assert message in cli(*command, status=1)
    assert message in cli(*command, status=1)
    assert read_metrics(run / "metrics.jsonl")[-1]["step"] == 24
    assert message in (run / "train.log").read_text()
    assert (
        "collapse/text_summary"
        in EventAccumulator(str(run / "tensorboard")).Reload().Tags()["tensors"]
    )

    best = (run / "checkpoints/best.safetensors").read_bytes()
    cli(*command, "train.on_collapse=continue")
    assert (run / "checkpoints/best.safetensors").read_bytes() == best
    options = ["--suite=fast", "--images=8", "--curve-images=0"]
    assert "Catastrophic" not in cli("evaluate", run, *options)
    assert "Catastrophic" in cli("evaluate", run, *options, "--weights=last")
    cli("report", run, "--out", tmp_path / "report")
    for name in ("report.html", "report.md", "report.tex"):
        assert message in (tmp_path / "report" / name).read_text()
