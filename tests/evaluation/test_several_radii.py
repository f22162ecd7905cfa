import csv
import json

import numpy as np
import pytest
import torch

import pipeline
from pipeline.artifacts.evaluations import EvaluationFolder
from pipeline.config.evaluation import parse_threats
from pipeline.errors import InputError
from pipeline.reporting.entries import Entry
from tests.support import linear_problem

RADII = [0.002, 0.005, 0.01, 0.02, 0.03]


def test_each_radius_has_the_verdicts_of_an_evaluation_of_its_own():
    model, images, labels = linear_problem(5, count=60)
    labels[0] = (labels[0] + 1) % 5
    together = pipeline.evaluate(model, images, labels, {"linf": RADII, "l2": 0.1}, "fast")
    apart = [pipeline.evaluate(model, images, labels, {"linf": each}, "fast") for each in RADII]
    columns = [*(f"linf@{radius}" for radius in RADII[:-1]), "linf"]
    for column, alone in zip(columns, apart, strict=True):
        assert together.per_image[column].tolist() == alone.per_image["linf"].tolist()
    assert together.radii == {"linf": 0.03, "l2": 0.1}
    assert together.union == (together.per_image["linf"] & together.per_image["l2"]).mean()
    survived = sum(alone.per_image["linf"].astype(int) for alone in apart)
    expected = np.array([*RADII, np.inf])[survived]
    assert together.breaking_radius["linf"].tolist() == [0, *expected[1:]]
    assert len(set(survived)) == 6


def test_the_command_saves_each_images_smallest_breaking_radius_and_deepens_all_radii(
    cli, trained, tmp_path
):
    options = ["--suite=fast", "--images=12", "--threat=linf=0.02,0.2,0.06", "--save-adversarials"]
    cli("evaluate", trained, *options, "--out", tmp_path / "a")
    cli("evaluate", "--deepen", tmp_path / "a", "--suite=fast", "--seed=1", "--out", tmp_path / "b")
    for folder in (tmp_path / "a", tmp_path / "b"):
        threats = json.loads((folder / "results.json").read_text())["threats"]
        with (folder / "breaking_radius.csv").open() as file:
            breaking = np.array([float(row["linf"]) for row in csv.DictReader(file)])
        figures = [each["accuracy"] for each in threats.values()]
        assert figures == [(breaking > radius).mean() for radius in (0.2, 0.06, 0.02)]
        assert figures[0] < figures[2]
    saved = np.load(tmp_path / "a/adversarial-linf@0.06.npz")
    assert len(saved["images"]) == len(saved["index"]) > 0


def test_autoattacks_own_figure_is_reported_at_each_radius(cli, trained, tmp_path):
    options = ["--images=2", "--threat=linf=0.9,0.8", "--out", tmp_path / "e"]
    cli("evaluate", trained, *options)
    cli("report", tmp_path / "e", "--out", tmp_path / "r")
    alone = Entry.read(EvaluationFolder(tmp_path / "e")).autoattack_alone()
    figures = {name: threat.accuracy for name, threat in alone.results.threats.items()}
    assert figures == {"linf": 0, "linf@0.8": 0}


@pytest.mark.parametrize("radii", [np.array([0.25, 0.5]), torch.tensor([0.25, 0.5]), "1/4,1/2"])
def test_python_takes_several_radii_in_any_usual_form(radii):
    result = pipeline.evaluate(*linear_problem(3, count=2), {"linf": radii}, "fast")
    assert [threat.radius for threat in result.threats.values()] == [0.5, 0.25]


def test_a_list_of_threats_and_a_space_between_radii_are_explained(cli, trained):
    with pytest.raises(ValueError, match="a radius for each threat"):
        pipeline.evaluate(*linear_problem(3, count=2), ["linf=0.1"], "fast")
    words = ["--model", trained, "--threat", "linf=1/255,", "2/255"]
    assert "no spaces" in cli("evaluate", *words, status=2)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("linf=0.1,l1=12", {"linf": (0.1,), "l1": (12,)}),
        ("Linf=1/4, 1/2,1/4,l1=12", {"linf": (0.5, 0.25), "l1": (12,)}),
        ("/runs/a,b/seed=1/mine.py:Box=1,2", {"/runs/a,b/seed=1/mine.py:Box": (2, 1)}),
    ],
)
def test_radii_are_read_as_people_type_them(option, expected):
    assert parse_threats([option]) == expected


@pytest.mark.parametrize(
    ("option", "message"),
    [("l2=0,5", "with a point"), ("linf", "NAME=RADIUS"), ("linf=0.1,", "a number"), ("", "NAME")],
)
def test_a_mistyped_radius_is_refused(option, message):
    with pytest.raises(InputError, match=message):
        parse_threats([option])
