import pytest
import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from pipeline import load_model
from pipeline.artifacts.evaluations import ModelInfo
from pipeline.config.radii import radii_for
from pipeline.data.sources.noise import Noise
from pipeline.errors import Stopped
from pipeline.evaluation.classes import logits_for
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.recipes.fitting import fit_to_images
from pipeline.recipes.layers import shipped_recipes
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.world import World
from pipeline.training.loader import TrainingLoader
from pipeline.training.plan import plan_training
from pipeline.training.step import TrainingStep
from tests.support import StopAfter, same_files, train_here, words

SHORT = ["train.steps=3", "data.validation_images=0"]
FACTORY = """
from torch import nn

def build(classes):
    layers = nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Dropout(0.3), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(512, classes))

def soft(classes):
    return build(classes).append(nn.Softmax(1))

def wrong():
    return build(7)
"""


def blueprint(name, classes, *overrides):
    settings = load_recipe("cifar10-ncat", [f"model.name={name}", *overrides]).model
    return Blueprint(model=settings, classes=classes, image_shape=(3, 32, 32))


@pytest.mark.parametrize(
    ("name", "classes", "count"),
    [
        # Zagoruyko and Komodakis give 36.5, 11.0 and 2.2 million.
        ("wrn-28-10", 10, 36_479_194),
        ("wrn-16-8", 10, 10_961_370),
        ("wrn-40-2", 10, 2_243_546),
        (
            "torchvision:resnet18",
            1000,
            torchvision.models.ResNet18_Weights.DEFAULT.meta["num_params"],
        ),
        (
            "torchvision:resnet50",
            1000,
            torchvision.models.ResNet50_Weights.DEFAULT.meta["num_params"],
        ),
        ("timm:resnet18.a1_in1k", 1000, 11_689_512),
    ],
)
def test_parameter_counts_are_the_published_ones(name, classes, count):
    with torch.device("meta"):
        model = Classifier(blueprint(name, classes))
    assert sum(value.numel() for value in model.parameters()) == count


@pytest.mark.parametrize(
    ("name", "documented"),
    [("cifar10-ncat", 43.5), ("cifar10-small-best", 0.144), ("cifar10-cpu", 1.796)],
)
def test_a_recipe_spends_the_arithmetic_that_the_docs_give(name, documented):
    recipe = load_recipe(name)
    with FlopCounterMode(display=False) as counter:
        Classifier(blueprint(recipe.model.name, 10))(torch.rand(2, 3, 32, 32))
    images = recipe.train.epochs * (49_000 - 49_000 % recipe.train.batch_size)
    petaflop = images * recipe.method.cost.passes * counter.get_total_flops() / 2 / 1e15
    assert petaflop == pytest.approx(documented, rel=0.002)


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_takes_an_optimiser_step(name):
    recipe = load_recipe(name, ["train.batch_size=2", "train.steps=10"])
    plan = plan_training(recipe, Noise(recipe.data.made_for))
    step = TrainingStep(plan.first_model(with_weights=False), plan, World(), "fp32")
    before = [value.clone() for value in step.model.parameters()]
    for number, batch in TrainingLoader(plan, World()).batches(range(5, 6)):
        step(number, batch)
    assert all(value.isfinite().all() for value in step.model.parameters())
    assert not any(map(torch.equal, before, step.model.parameters()))


def test_radii_that_follow_the_size_meet_the_papers_at_both_ends():
    assert radii_for((3, 32, 32)) == load_recipe("cifar10-ncat").radii
    assert radii_for((3, 224, 224)) == load_recipe("imagenet100-ncat").radii
    recipe = fit_to_images(load_recipe("folder-ncat", ["threats.linf=2/255"]), (3, 96, 96))
    assert (recipe.radii["linf"], recipe.method.noise) == (2 / 255, 1 / 255)
    assert 12 < recipe.radii["l1"] < 255


@pytest.mark.parametrize("name", ["wrn-10-1", "torchvision:resnet18", "timm:resnet10t"])
def test_the_activation_is_replaced_everywhere(name):
    model = Classifier(blueprint(name, 10, "model.activation=SiLU"))
    kinds = {type(layer) for layer in model.modules()}
    assert nn.SiLU in kinds and nn.ReLU not in kinds


def test_a_factory_with_dropout_resumes_exactly_and_runs_only_for_who_named_it(
    cli, source, tmp_path, monkeypatch
):
    (tmp_path / "net.py").write_text(FACTORY)
    monkeypatch.chdir(tmp_path)
    settings = [*SHORT, "model.name=net.py:build"]
    with pytest.raises(Stopped):
        train_here(source, tmp_path / "broken", *settings, stop=StopAfter(0))
    same_files(*(train_here(source, tmp_path / name, *settings) for name in ("whole", "broken")))
    assert "not (2, 10)" in cli(
        *words(source, tmp_path / "bad", "model.name=net.py:wrong"), status=2
    )

    assert "softmax" in cli(*words(source, tmp_path / "bad", "model.name=net.py:soft"), status=2)

    monkeypatch.chdir("/")
    assert load_model(tmp_path / "whole")(torch.rand(1, 3, 32, 32)).shape == (1, 10)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    with pytest.raises(ValueError, match="NCAT_FACTORY"):
        load_model(tmp_path / "whole")
    monkeypatch.setenv(
        "NCAT_FACTORY", f"{(tmp_path / 'net.py').rename(tmp_path / 'moved.py')}:build"
    )
    cli("export", tmp_path / "whole", "--out", tmp_path / "model.safetensors")


def test_a_run_starts_from_given_weights_with_a_new_head_where_needed(trained, tmp_path):
    theirs = load_model(trained)
    network = Classifier(blueprint("small", 7), seed=5).network
    state = {f"module.{name}": value for name, value in network.state_dict().items()}
    torch.save({"state_dict": state, "epoch": 3}, tmp_path / "seven.pth")

    def start(weights, *overrides):
        recipe = load_recipe("cifar10-small", [f"model.weights={weights}", *overrides])
        return plan_training(recipe, Noise("cifar10")).first_model()

    torch.testing.assert_close(start(trained).state_dict(), theirs.state_dict(), rtol=0, atol=0)
    mine = start(tmp_path / "seven.pth").network
    assert mine[1].weight.equal(network[1].weight) and mine[-1].out_features == 10
    with pytest.raises(ValueError, match="are not for wrn-10-1"):
        start(trained, "model.name=wrn-10-1")


def test_fine_tuning_does_not_change_the_activation_in_silence(cli, source, tmp_path):
    first = train_here(source, tmp_path / "first", *SHORT, "model.activation=gelu")
    command = words(source, tmp_path / "second", *SHORT, f"model.weights={first}")
    assert "Add model.activation=gelu" in cli(*command, status=2)


def test_logits_are_matched_to_the_datas_classes_by_name():
    def places(classes, known, outputs=3, source="run"):
        return logits_for(
            classes, ModelInfo(name="", source=source, weights_sha256="", classes=known), outputs
        )

    assert places(["c", "a"], ["a", "b", "c"]) == [2, 0]
    assert places(["0", "1", "2"], ["a", "b", "c"]) is None
    assert places(["n01440764", "n01530575"], None, 1000) == [0, 10]
    for arguments in ((["x", "y"], ["a", "b", "c"]), (["cat", "dog"], None, 1000, "timm:resnet18")):
        with pytest.raises(ValueError, match="not trained on 2"):
            places(*arguments)


def test_pretrained_weights_are_timms(pretrained_name):
    import timm

    recipe = load_recipe(
        "imagenet100-ncat", [f"model.name={pretrained_name}", "model.weights=pretrained"]
    )
    ours = plan_training(recipe, Noise("imagenet100")).first_model().network
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert ours.layer4[1].conv2.weight.equal(theirs.layer4[1].conv2.weight)


def test_the_fine_tuning_recipe_starts_from_a_checkpoint_and_never_from_nothing(
    cli, source, trained, tmp_path
):
    command = "train", "cifar10-finetune", "--data", source, "model.name=small", *SHORT
    assert "model.weights=FILE" in cli(*command, "--out", tmp_path / "none", status=2)
    tiny = "train.batch_size=8", "train.precision=fp32", "train.learning_rate=1e-6"
    cli(*command, *tiny, f"model.weights={trained}", "--out", tmp_path / "tuned")
    weights = (load_model(run).network[1].weight for run in (trained, tmp_path / "tuned"))
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)
