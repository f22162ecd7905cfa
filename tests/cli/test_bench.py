import json

import pytest

from pipeline.attacks.suites import SuiteCost
from pipeline.training.bench import AttackSpeed

TINY = ["model.name=wrn-10-1", "train.batch_size=2", "--seconds=0"]


def test_the_recipe_and_not_its_radii_says_what_images_to_time(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("pipeline.training.bench.matrix_peak", lambda *_: 1e12)  # It takes seconds.
    printed = cli("bench", "cifar10-small", *TINY, "threats.l1=255", "--out", tmp_path / "b.json")
    assert "shape of cifar10" in printed and "for 10,000 images" in printed
    seconds = json.loads((tmp_path / "b.json").read_text())["evaluation_seconds"]
    assert seconds["fast"] < seconds["apgd"] < seconds["standard"]
    assert "shape of svhn" in cli("bench", "cifar10-small", *TINY, "data.made_for=svhn")
    assert "--data" in cli("bench", "cifar10-small", *TINY, "data.made_for=birds", status=2)


def test_an_evaluations_estimate_counts_its_calls_as_well_as_its_passes():
    """As on a GPU, where a call on one image takes nearly as long as a call on 250."""
    speed = AttackSpeed(seconds_per_pass=1e-5, seconds_per_call=2e-3, batch_size=250, ranks=8)
    full_batches, calls = 1000 * 100 * 1e-5, 2 * 5000 * 2e-3
    # Two chunks keep only two of the eight ranks busy.
    expected = (full_batches + calls) / 2
    assert speed.seconds(SuiteCost(100, 5000), 1000, batches_per_chunk=2) == pytest.approx(expected)
