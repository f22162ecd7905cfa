import math
import re
import subprocess
import sys
from contextlib import nullcontext

import pytest

from pipeline.config.scaling import fit_to_ranks
from pipeline.errors import InputError
from pipeline.recipes.layers import shipped_recipes
from pipeline.recipes.loading import load_recipe
from pipeline.recipes.printing import recipe_in_full


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_fit_one_to_sixteen_ranks(name):
    recipe = load_recipe(name)
    for ranks in range(1, 17):
        train = fit_to_ranks(recipe, ranks).train
        assert train.micro_batches % ranks == 0
        assert 0 <= train.micro_batches - recipe.train.micro_batches < ranks
        assert train.micro_batch_size == recipe.train.micro_batch_size
        growth = train.batch_size / recipe.train.batch_size
        assert train.learning_rate == pytest.approx(recipe.train.learning_rate * math.sqrt(growth))


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_value_says_where_it_comes_from(name):
    for line in recipe_in_full(name, []).splitlines():
        assert re.fullmatch(r"\w+:|.* # (paper|NuAT|E-AT|MSD|ours|default of).*", line)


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


def test_the_last_override_wins_and_a_small_batch_is_one_micro_batch():
    overrides = ["threats.linf=0.1", "threats.Linf=0.2", "threats.linf=0.3", "train.batch_size=32"]
    recipe = load_recipe("cifar10-small", overrides)
    assert (recipe.threats["linf"], recipe.train.micro_batches, recipe.train.micro_batch_size) == (
        0.3,
        1,
        32,
    )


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
        ("threats.l3=1", "unknown threat"),
        ("threats.l1=null", "l1, which has no radius"),
        ("method.noise=4", "Did you mean 4/255"),
        ("model.name=resnet-18", "Did you mean resnet18"),
        ("method.steps=50", "has no effect on ncat.*pgd"),
        ("method.wieght=2", "Did you mean method.weight"),
        ("weight=2", "Did you mean method.weight"),
        ("method.name=tardes", "Did you mean trades"),
        ("method.name=mine.py", "as in mine.py:Name"),
        ("method.name=pathlib:Path", "not a subclass of pipeline.Method"),
        ("method=3", "is a section"),
        ("train.optimizer=adam", "Did you mean adamw"),
        ("train.loggers=wandb", "unknown logger"),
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


@pytest.mark.parametrize(
    ("overrides", "is_refused"),
    [
        (["method.steps=10", "method.bound=0.50"], False),
        (["method.name=pgd", "method.noise=4/255"], False),
        (["method.name=pgd", "method.weight=5"], True),
        (["method.name=max", "method.choice=random"], True),
        (["method.name=msd", "method.l1_steps=20"], True),
        (["method.name=plain", "method.threats=l1"], True),
        (["method.name=plain", "method.radius_ramp=0.5"], True),
    ],
)
def test_a_setting_with_no_effect_is_refused_unless_it_is_at_its_default(overrides, is_refused):
    with pytest.raises(InputError, match="has no effect") if is_refused else nullcontext():
        load_recipe("cifar10-ncat-plus", overrides)


def test_settings_that_suit_the_data_outlast_a_change_of_method():
    assert load_recipe("imagenet100-ncat", ["method.name=pat"]).method.bound == 0.25
    assert load_recipe("imagenet100-ncat", ["method.name=nuat"]).method.noise == 2 / 255


def test_adamw_brings_a_rate_of_its_own_and_muon_keeps_the_recipes(tmp_path):
    (tmp_path / "mine.yaml").write_text("train: {learning_rate: 0.3}")

    def rate(*overrides):
        return load_recipe(tmp_path / "mine.yaml", overrides).train.learning_rate

    assert rate("train.optimizer=AdamW") == 1e-3
    assert rate("train.optimizer=adamw", "train.learning_rate=0.002") == 0.002
    assert rate("train.optimizer=muon") == 0.3


def test_every_built_in_method_is_checked_without_torch():
    script = """
import sys, pipeline.cli
from pipeline.methods import METHODS
from pipeline.recipes.printing import recipe_in_full
for name in METHODS.built_in:
    recipe_in_full("cifar10-small-best", [f"method.name={name}", "model.weights=run"])
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
