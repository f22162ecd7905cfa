from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyautoattack import AutoAttack
from torch import nn

import pipeline
from pipeline.attacks.autoattack import run_autoattack
from pipeline.attacks.fast import fast_attack
from pipeline.attacks.few_pixels import few_pixels_attack
from pipeline.evaluation.verifier import Verifier
from pipeline.threats import make_threat, make_threats
from tests.support import Wrapped, linear_problem

RADII = {"linf": 0.01, "l2": 0.12, "l1": 0.7}


def exact_verdicts(model, images, labels, threat):
    """A linear model's margin over one class is largest at the steepest step."""
    weights, right = model[1].weight.detach(), torch.ones(len(labels), dtype=torch.bool)
    for row in weights:
        worst = threat.steepest(images, (row - weights[labels]).view_as(images))
        right &= model(worst).argmax(1) == labels
    return right.tolist()


def small_network(seed=0):
    torch.manual_seed(seed)
    layers = [nn.Conv2d(3, 6, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(54, 10)]
    model, images = nn.Sequential(*layers).eval(), torch.rand(40, 3, 8, 8)
    model[3].bias.data -= model(images).mean(0).detach()
    return model, images, model(images).argmax(1)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(2, 10), st.integers(1, 60))
def test_fast_finds_exactly_the_breakable_images_of_a_linear_model(seed, classes, batch_size):
    model, images, labels = linear_problem(classes, count=20, seed=seed)
    result = pipeline.evaluate(model, images, labels, RADII, "fast", batch_size=batch_size)
    for threat in make_threats(RADII):
        assert result.per_image[threat.norm].tolist() == exact_verdicts(
            model, images, labels, threat
        )


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("suite", ["apgd", "standard"])
def test_the_library_suites_work_with_few_classes(classes, suite):
    model, images, labels = linear_problem(classes, count=24)
    result = pipeline.evaluate(model, images, labels, {"linf": 0.03}, suite)
    assert 0 < result.union < 1
    assert result.per_image["linf"].tolist() == exact_verdicts(
        model, images, labels, make_threat("linf", 0.03)
    )


@pytest.mark.parametrize(
    ("norm", "name", "radius"), [("linf", "Linf", 0.02), ("l2", "L2", 0.2), ("l1", "L1", 1)]
)
def test_standard_gives_the_librarys_own_verdicts(norm, name, radius):
    model, images, labels = small_network()
    labels[:3] = (labels[:3] + 1) % 10
    state = torch.get_rng_state()
    result = pipeline.evaluate(model, images, labels, {norm: radius}, "standard", seed=7)
    assert torch.equal(torch.get_rng_state(), state)
    library = AutoAttack(model, norm=name, eps=radius, seed=7, version="standard")
    _, predictions = library.run_standard_evaluation(images, labels)
    assert result.suite == "standard"
    assert 0 < result.union < result.clean
    assert result.per_image[norm].tolist() == (predictions == labels).tolist()


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_fast_does_not_depend_on_the_scale_of_the_logits(scale):
    model, images, labels = small_network()
    radii = {"linf": 0.02, "l2": 0.2, "l1": 1}
    plain, scaled = (
        pipeline.evaluate(each, images, labels, radii, "fast")
        for each in (model, Wrapped(model, after=lambda logits: logits * scale))
    )
    assert 0 < plain.union < 1
    assert all((plain.per_image[norm] == scaled.per_image[norm]).all() for norm in radii)


def test_fast_keeps_its_batches_full_as_images_drop_out():
    model, images, labels = linear_problem(10, count=400)
    sizes = []
    fast_attack(
        lambda batch: sizes.append(len(batch)) or model(batch),
        images,
        labels,
        make_threat("linf", 0.01),
        0,
        8,
    )
    assert max(sizes) == 8
    assert sum(sizes) / len(sizes) > 7


def test_passes_are_counted_as_a_model_sees_them():
    model, images, labels = small_network()
    seen = {"forward": 0, "backward": 0}

    def count(batch):
        seen["forward"] += len(batch)
        if batch.requires_grad and torch.is_grad_enabled():
            batch.register_hook(lambda grad: seen.update(backward=seen["backward"] + len(grad)))
        return batch

    passes = pipeline.evaluate(Wrapped(model, before=count), images, labels, RADII, "fast").passes
    # The checks before the attacks are not counted. They take the gradients of 6 and 64 images.
    assert seen["backward"] == passes.backward + 70
    # Their forward passes are 352 and 320 a threat for the gradients, and under 100 for the rest.
    assert 0 <= seen["forward"] - passes.forward - (352 + 320 * len(RADII)) < 100


@pytest.mark.parametrize(("norm", "radius"), [("l2", 1), ("l1", 10)])
@pytest.mark.parametrize("shape", [(24, 32), (32, 48), (12, 12), (14, 14), (19, 19), (4, 3)])
def test_square_breaks_images_of_any_shape_inside_its_ball(norm, radius, shape):
    torch.manual_seed(0)
    images = torch.rand(12, 1, *shape)
    model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 2)).requires_grad_(False)
    model[1].bias -= model(images).mean(0)
    verifier = Verifier(model, images, model(images).argmax(1), 12)
    square = partial(run_autoattack, attacks=["square"], square_queries=30)
    robust, _ = verifier.attack(square, make_threat(norm, radius), verifier.clean())
    assert not robust.all()


def test_the_default_suite_keeps_each_images_worst_verdict_and_autoattacks_own(monkeypatch):
    def on_half(attack, parity):
        def partly(model, images, labels, *rest, **named):
            attacked = attack(model, images, labels, *rest, **named)
            return attacked.where((labels % 2 == parity).view(-1, 1, 1, 1), images)

        return partly

    monkeypatch.setattr("pipeline.attacks.fast.fast_attack", on_half(fast_attack, 0))
    monkeypatch.setattr("pipeline.attacks.autoattack.run_autoattack", on_half(run_autoattack, 1))
    problem = *linear_problem(3, count=20), {"linf": 0.5}
    both, standard = pipeline.evaluate(*problem), pipeline.evaluate(*problem, "standard")
    assert both.suite == "both"
    assert both.union == 0 < both.autoattack.union == standard.union < 1
    assert both.per_image["autoattack:linf"].tolist() == standard.per_image["linf"].tolist()


def test_the_l0_attack_breaks_nearly_all_that_a_search_of_every_two_pixels_breaks():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(25, 40), nn.ReLU(), nn.Linear(40, 2))
    images = torch.rand(60, 1, 5, 5)
    model.requires_grad_(False)[3].bias -= model(images).mean(0) - torch.tensor([0.15, 0])
    labels, breakable = model(images).argmax(1), torch.zeros(60, dtype=torch.bool)
    for places in torch.combinations(torch.arange(25), 2):
        for values in torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 2):
            changed = images.flatten(1).index_copy(1, places, values.expand(60, 2))
            breakable |= model(changed).argmax(1) != labels
    verifier, attack = Verifier(model, images, labels, 60), partial(few_pixels_attack, rank=0)
    robust, _ = verifier.attack(attack, make_threat("l0", 2), verifier.clean())
    assert 10 < breakable.sum() < 60
    assert (robust & breakable).sum() <= 0.1 * breakable.sum()


def test_l0_breaks_exactly_the_breakable_images_of_a_linear_model_outside_the_union():
    model, images, labels = linear_problem(4)
    result = pipeline.evaluate(model, images, labels, {"linf": 0.001, "l0": 1}, "fast")
    exact = exact_verdicts(model, images, labels, make_threat("l0", 1))
    assert result.per_image["l0"].tolist() == exact
    assert 0 < result.threats["l0"].accuracy < result.union
    with pytest.raises(ValueError, match="not a whole number"):
        pipeline.evaluate(model, images, labels, {"l0": "10/255"})
