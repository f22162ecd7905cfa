import math
import re
import subprocess
import sys

import pytest

from pipeline.config.scaling import fit_to_ranks
from pipeline.errors import InputError
from pipeline.recipes.loading import load_recipe, shipped_recipes
from pipeline.recipes.printing import recipe_in_full


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_fit_one_to_sixteen_ranks(name):
    recipe = load_recipe(name)
    for ranks in range(1, 17):
        train = fit_to_ranks(recipe, ranks).train
        assert train.slots % ranks == 0
        assert 0 <= train.slots - recipe.train.slots < ranks
        assert train.slot_size == recipe.train.slot_size
        growth = train.batch_size / recipe.train.batch_size
        assert train.learning_rate == pytest.approx(recipe.train.learning_rate * math.sqrt(growth))


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_value_says_where_it_comes_from(name):
    for line in recipe_in_full(name, []).splitlines():
        assert re.fullmatch(r"\w+:|.* # (paper|NuAT|ours).*", line)


@pytest.mark.parametrize("overrides", [[], ["threats.l2=null", "train.learning_rate=1.2345678e-5"]])
def test_a_printed_or_saved_recipe_loads_as_itself(tmp_path, overrides):
    recipe = load_recipe("cifar10-small", overrides)
    for text in (recipe_in_full("cifar10-small", overrides), recipe.to_yaml()):
        (tmp_path / "mine.yaml").write_text(text)
        assert load_recipe(tmp_path / "mine.yaml") == recipe


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_is_read_as_people_type_it(tmp_path, encoding):
    (tmp_path / "base.yaml").write_text("extends: cifar10-small\nseed: 010\n")
    text = "extends: base.yaml\nthreats: {L_inf: 4 / 255}\nmodel:\ntrain:\n  weight_decay: 1e-3\n"
    (tmp_path / "mine.yaml").write_text(text, encoding=encoding, newline="\r\n")
    recipe = load_recipe(tmp_path / "mine.yaml", ["method.threats=Linf,ℓ2", "train.steps=1e3"])
    assert recipe.train.steps == 1000
    assert (recipe.seed, recipe.model.name, recipe.train.weight_decay) == (10, "small", 0.001)
    assert recipe.threats == {"linf": 4 / 255, "l2": 0.5, "l1": 12}
    assert recipe.method.threats == ["linf", "l2"]


def test_a_recipe_pasted_from_a_web_page_is_read(tmp_path):
    (tmp_path / "mine.yaml").write_text("train:\n\xa0\xa0epochs:\xa03\n", encoding="utf-8")
    assert load_recipe(tmp_path / "mine.yaml").train.epochs == 3


def test_the_last_override_wins_and_a_small_batch_is_one_slot():
    overrides = ["threats.linf=0.1", "threats.Linf=0.2", "threats.linf=0.3", "train.batch_size=32"]
    recipe = load_recipe("cifar10-small", overrides)
    assert (recipe.threats["linf"], recipe.train.slots, recipe.train.slot_size) == (0.3, 1, 32)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("epochs=3", "Did you mean train.epochs"),
        ("trian.epochs=3", "Did you mean train.epochs"),
        ("train.epochs=many", "train.epochs=many: .*integer"),
        ("train.epochs=1.25e1", "integer"),
        ("train.epochs=true", "integer"),
        ("train.epochs", "Write key=value"),
        ("train=3", "is a section"),
        ("train.learning_rate=nan", "finite"),
        ("train.precision=fp8", "'auto', 'bf16', 'fp16' or 'fp32'"),
        ("threats.linf=8", "Did you mean 8/255"),
        ("threats.l3=1", "unknown norm"),
        ("threats.l1=null", "l1, which has no radius"),
        ("method.noise=4", "Did you mean 4/255"),
        ("model.name=resnet-18", "Did you mean resnet18"),
        ("train.batch_size=100", "Use 64 or 128"),
    ],
)
def test_a_bad_override_is_named_with_the_way_out(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("cifar10-ncat", [override])


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2: `seed` is set twice"),
        ("threats: {linf: 4/255, Linf: 2/255}\n", "`linf` is set twice, also as `Linf`"),
        ("zzz: 1\n", "top-level keys are seed, model"),
        ("extends: mine.yaml\n", "extends itself"),
        ("extends: cifar10-smal\n", "Did you mean cifar10-small"),
        ("train:\n\tepochs: 2\n", "line 2 is not valid YAML.*Use spaces, not tabs"),
        ("seed: !!python/object/apply:os.getpid []\n", "integer"),
        ("", "holds no settings"),
        pytest.param(BOMB, "Remove its aliases", id="bomb"),
        ("a: &a [*a]\n", "contains itself"),
    ],
)
def test_a_bad_file_is_named_with_the_way_out(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "mine.yaml")


def test_the_command_line_starts_without_torch():
    check = "import sys, pipeline.cli, pipeline.recipes.printing; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
