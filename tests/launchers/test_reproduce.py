import csv

import pytest

from launchers.experiments import EXPERIMENTS, at_equal_passes, row_recipes
from launchers.records import LaunchFolder
from launchers.scheduler import live_tasks
from tests.support import wait_for


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_row_is_a_recipe_of_its_own(name, small, tmp_path):
    _, recipes = row_recipes(EXPERIMENTS[name], None, small, ["seed=4"], tmp_path)
    assert len({recipe.to_yaml() for recipe in recipes.values()}) == len(recipes) >= 4
    assert all(recipe.seed == 4 for recipe in recipes.values())


def test_rows_have_the_papers_attack_steps_and_can_share_a_budget(tmp_path):
    _, recipes = row_recipes(EXPERIMENTS["table1"], None, False, [], tmp_path)
    steps = {name: round(recipe.method.cost.attack_steps, 2) for name, recipe in recipes.items()}
    assert steps == {
        **dict.fromkeys(["ncat", "ncat-l1", "ncat-plus"], 1),
        **dict.fromkeys(["apgd", "pgd", "eat"], 10),
        **{"sat": 13.33, "avg": 30, "max": 30, "msd": 50},
    }
    for name, recipe in at_equal_passes(recipes, 100_000).items():
        share = recipe.train.steps * recipe.method.cost.passes / 100_000
        assert share == pytest.approx(0.25 if name == "eat" else 1, rel=0.01)


def test_a_local_table_fine_tunes_one_row_from_another_and_reports_both(launch, source, tmp_path):
    command = ["reproduce", "table1", "--small", "--cluster=local", "--data", source]
    command += ["--out", tmp_path, "--images=4", "--shards=1", "method.steps=2"]
    command += ["train.epochs=1", "train.batch_size=32", "data.validation_images=0"]
    assert "Did you mean msd?" in launch(*command, "--rows=mds", status=2)
    launch(*command, "--rows=eat")
    wait_for(lambda: not live_tasks(LaunchFolder.inside(tmp_path)), 300)
    with (tmp_path / "report/report.csv").open() as file:
        assert [row["model"] for row in csv.DictReader(file)][:2] == ["pgd", "eat"]
    assert "Accuracy against cost" in (tmp_path / "report/report.html").read_text()
