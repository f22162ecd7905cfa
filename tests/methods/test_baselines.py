"""Every method against its definition: its passes, its balls, and an exact resume."""

import math
from collections import Counter

import pytest
import torch
from torch import nn

from pipeline.artifacts.checkpoints import load_checkpoint
from pipeline.artifacts.metrics import read_metrics
from pipeline.errors import Stopped
from pipeline.methods import METHODS, make_method
from pipeline.methods.curriculum import Curriculum
from pipeline.models.classifier import Classifier
from pipeline.recipes.loading import load_recipe
from tests.support import (
    StopAfter,
    StopOnce,
    make_step,
    perceptual_distance,
    random_pixels,
    run,
    same_files,
    train_here,
    words,
)

# Attack steps, and passes with a forward, an input gradient and a weight gradient as one each.
DEFINED = {
    "plain": (0, 3),
    "rfgsm": (1, 2 + 3),
    "nuat": (1, 3 + 2 + 3),
    "ncat": (1, 3 + 2 + 3),
    "ncat-avg": (3, 3 + 3 * (2 + 3)),
    "mast": (1, 3 + 1 + 3),
    "nfgsm": (1, 2 + 3),
    "trades": (10, 3 + 20 + 3),
    "ramp": (20, 2 * (21 + 3) + 3),
    "pgd": (10, 20 + 3),
    "apgd": (10, 21 + 3),
    "sat": (40 / 3, (21 + 21 + 41) / 3 + 3),
    "avg": (30, 3 * (21 + 3)),
    "max": (30, 3 * 21 + 3),
    "msd": (50, 50 * (2 + 3) + 3),
    "eat": (10, 21 + 3),
    "pat": (10, 1 + 10 * (2 + 1) + 8 + 3),
}
SIZE = 4


def test_every_method_has_a_definition():
    assert DEFINED.keys() == METHODS.built_in.keys()


@pytest.mark.parametrize("name", DEFINED)
def test_passes_are_as_defined_and_every_image_trained_on_is_in_a_ball(name):
    settings = [f"method.name={name}", f"train.batch_size={SIZE}", "model.weights=unread"]
    settings += ["method.choice=alternate", "data.crop_padding=0", "data.flip=false"]
    recipe, ours = load_recipe("cifar10-small", settings), make_step(*settings)
    model, seen, trained_on = ours.model, Counter(), []

    def count(layer, inputs, output):
        trains = layer.weight.requires_grad
        seen["passes"] += 1
        if output.requires_grad:
            output.register_hook(lambda _: seen.update(passes=1 + trains, attack=not trains))

    def keep(model, inputs):
        if next(model.parameters()).requires_grad:
            trained_on.append(inputs[0])
            if inputs[0].requires_grad:  # Only an attack's backward pass gets this far.
                inputs[0].register_hook(lambda _: seen.update(passes=-1, attack=1))

    [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1].register_forward_hook(
        count
    )
    model.register_forward_pre_hook(keep)
    pixels, labels = random_pixels(SIZE)
    images, turns = pixels.permute(0, 3, 1, 2) / 255, len(ours.method.threat_names) or 1
    for step in range(turns):
        before = Classifier(model.blueprint).eval()
        before.load_state_dict(model.state_dict())
        ours(96 + step, (pixels, labels))

    assert (seen["attack"] / turns, seen["passes"] / turns) == pytest.approx(DEFINED[name])
    assert recipe.method.cost[:2] == pytest.approx(DEFINED[name])
    attacked = [each for each in trained_on if not each.equal(images)]
    assert recipe.method.cost.training_passes == 3 * len(trained_on) / turns
    assert bool(attacked) == (name != "plain")
    for each in attacked:
        assert 0 <= each.min() <= each.max() <= 1
        if name == "pat":
            fractions = perceptual_distance(before, images, each) / recipe.method.bound
        else:
            orders = {"linf": math.inf, "l2": 2, "l1": 1}
            fractions = torch.stack(
                [
                    (each - images).flatten(1).norm(orders[norm], dim=1) / recipe.radii[norm]
                    for norm in recipe.method.threats
                ]
            ).amin(0)
        assert fractions.max() < {"nfgsm": 3, "mast": 1.8}.get(name, 1) + 0.001
        assert fractions.mean() > 0.3


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"method.name={name}"] for name in METHODS.built_in if name != "ncat"),
        ["train.optimizer=adamw", "train.schedule=cosine", "train.clip_grad=1"],
        ["train.optimizer=torch.optim:NAdam", "train.optimizer_args.eps=1e-6"],
        ["train.awp=0.005", "train.label_smoothing=0.1", "data.cutmix=0.5"],
        ["train.optimizer=muon"],
        ["train.optimizer=muon", "train.precision=fp16"],
    ],
    ids=" ".join,
)
def test_each_method_resumes_bit_for_bit(source, trained, tmp_path, overrides):
    short = ["train.steps=4", "train.batch_size=4", "train.micro_batch=4"]
    short += ["data.train_images=12", "data.validation_images=0", *overrides]
    if "steps" in load_recipe("cifar10-small", [*short, "model.weights=x"]).method.settings:
        short.append("method.steps=2")
    if "method.name=eat" in overrides:
        short.append(f"model.weights={trained}")
    with pytest.raises(Stopped, match="at step 2"):
        train_here(source, tmp_path / "broken", *short, stop=StopAfter(1))
    same_files(*(train_here(source, tmp_path / name, *short) for name in ("whole", "broken")))


def test_a_change_of_method_brings_its_defaults_under_what_the_user_sets(tmp_path):
    sat = load_recipe("cifar10-ncat-l1", ["method.steps=7", "method.name=sat"]).method
    assert (sat.threats, sat.choice, sat.radius_ramp) == (["linf", "l2", "l1"], "random", 0)
    assert (sat.steps, sat.l1_steps) == (7, 20)
    (tmp_path / "sat.yaml").write_text("method:\n  name: sat\n")
    assert load_recipe(tmp_path / "sat.yaml", ["method.name=ncat"]) == load_recipe("cifar10-ncat")
    assert load_recipe("cifar10-ncat-l1", ["method.name=ncat"]).method.threats == ["l1"]
    with pytest.raises(ValueError, match="eat fine-tunes"):
        load_recipe("cifar10-ncat", ["method.name=eat"])


def test_threats_are_drawn_by_their_weights():
    recipe = load_recipe("cifar10-ncat", ["method.choice=weighted", "method.threats=linf,linf,l1"])
    curriculum = Curriculum(make_method(recipe.method), recipe.radii, 100)

    def proportion_of_l1():
        return sum(curriculum.threat_name(step, 0) == "l1" for step in range(3000)) / 3000

    assert proportion_of_l1() == pytest.approx(1 / 3, abs=0.03)
    curriculum.reweigh({"linf": 1, "l1": 1 + math.log(8)})
    assert proportion_of_l1() == pytest.approx(8 / 10, abs=0.03)


def test_weights_follow_the_validation_loss_on_every_rank_and_across_a_resume(source, tmp_path):
    settings = ["method.choice=weighted", "method.choice_rate=20", "train.epochs=3"]
    whole = train_here(source, tmp_path / "whole", *settings)
    stop = StopOnce(lambda: (tmp_path / "broken/checkpoints/best.safetensors").exists())
    with pytest.raises(Stopped, match="at step 8"):
        train_here(source, tmp_path / "broken", *settings, stop=stop)
    run(*words(source, tmp_path / "broken", *settings), ranks=2)
    same_files(whole, tmp_path / "broken")

    guards = [line["guard"] for line in read_metrics(whole / "metrics.jsonl") if "guard" in line]
    lead = sum(guard["linf"]["loss"] - guard["l1"]["loss"] for guard in guards)
    logs = load_checkpoint(whole / "checkpoints")[1].log_weights
    assert logs["linf"] - logs["l1"] == pytest.approx(20 * lead) != 0
