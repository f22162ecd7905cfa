import csv
from pathlib import Path

import pytest

from launchers.experiments import EXPERIMENTS, at_equal_passes, row_recipes
from launchers.records import LaunchFolder
from launchers.scheduler import live_tasks
from pipeline.errors import InputError
from tests.support import wait_for

EXAMPLE = Path(__file__).parents[2] / "examples/own_method.py"


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_row_is_a_recipe_of_its_own(name, small, tmp_path):
    _, recipes = row_recipes(EXPERIMENTS[name], None, small, ["seed=4"], tmp_path)
    assert len({recipe.to_yaml() for recipe in recipes.values()}) == len(recipes) >= 4
    assert all(recipe.seed == 4 for recipe in recipes.values())


def test_rows_have_the_papers_attack_steps_and_can_share_a_budget(tmp_path):
    base, recipes = row_recipes(EXPERIMENTS["table1"], None, False, [], tmp_path)
    steps = {name: round(recipe.method.cost.attack_steps, 2) for name, recipe in recipes.items()}
    assert steps == {
        **dict.fromkeys(["ncat", "ncat-l1", "ncat-plus"], 1),
        **dict.fromkeys(["apgd", "pgd", "eat", "trades"], 10),
        **{"sat": 13.33, "avg": 30, "max": 30, "msd": 50, "ramp": 20},
    }
    for name, recipe in at_equal_passes(recipes, base, 10_000).items():
        fraction = recipe.train.steps * recipe.method.cost.passes / (10_000 * 8)
        assert fraction == pytest.approx(0.25 if name == "eat" else 1, rel=0.01)


def test_a_users_method_is_a_row_and_a_setting_goes_to_the_rows_that_have_it(tmp_path):
    rows = f"ncat, PGD,{EXAMPLE}:LogitPairing"
    overrides = ["method.steps=2", "method.strength=3"]
    _, recipes = row_recipes(EXPERIMENTS["table1"], rows, True, overrides, tmp_path)
    steps = {name: recipe.method.cost.attack_steps for name, recipe in recipes.items()}
    assert steps == {"ncat": 1, "pgd": 2, "LogitPairing": 2}
    assert recipes["LogitPairing"].method.strength == 3
    with pytest.raises(InputError, match=r"No row's method has the setting in method\.stesp"):
        row_recipes(EXPERIMENTS["table1"], rows, True, ["method.stesp=2"], tmp_path)


def test_a_local_table_fine_tunes_one_row_from_another_and_reports_both(launch, source, tmp_path):
    command = ["reproduce", "table1", "--small", "--cluster=local", "--data", source]
    command += ["--out", tmp_path, "--images=4", "--shards=1", "method.steps=2"]
    command += ["train.epochs=1", "train.batch_size=32", "data.validation_images=0"]
    assert "Did you mean msd?" in launch(*command, "--rows=mds", status=2)
    launch(*command, "--rows=eat")
    wait_for(lambda: not live_tasks(LaunchFolder.inside(tmp_path)), 300)
    with (tmp_path / "report/report.csv").open() as file:
        assert [row["model"] for row in csv.DictReader(file)][:2] == ["pgd", "eat"]
    assert list((tmp_path / "report/report-figures").glob("union-by-cost*.svg"))
