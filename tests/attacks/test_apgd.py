import pytest
import torch
from pyautoattack.autopgd_base import APGDAttack
from torch.nn.functional import cross_entropy

from benchmarks.resnet2b import build
from pipeline.attacks.apgd import apgd_attack
from pipeline.attacks.gradient import losses_for
from pipeline.attacks.pgd import msd_attack, pgd_attack
from pipeline.data.dataset import held_out_images
from pipeline.data.opening import open_dataset
from pipeline.runtime.randomness import Randomness
from pipeline.threats import make_threat, make_threats
from tests.support import CPU, linear_problem


@pytest.mark.parametrize(("norm", "radius"), [("Linf", 2 / 255), ("L2", 0.25), ("L1", 4)])
def test_our_apgd_is_as_strong_as_the_librarys_on_resnet2b(real_cifar, norm, radius):
    model, threat = build().eval().requires_grad_(False), make_threat(norm.lower(), radius)
    images, labels = held_out_images(open_dataset(real_cifar), "test", range(80), CPU)
    start = threat.random_start(images, Randomness(0))
    ours = apgd_attack(model, images, threat, losses_for(labels), labels, 100, start).points
    library = APGDAttack(model, n_iter=100, norm=norm, eps=radius, device=CPU)
    library.init_hyperparam(images)
    torch.manual_seed(0)
    theirs, their_right, _, _ = library.attack_single_run(images, labels)

    assert threat.size(ours - images).max() <= radius * 1.0001
    assert (model(ours).argmax(1) == labels).sum() <= their_right.sum() + 1
    assert cross_entropy(model(ours), labels) >= 0.99 * cross_entropy(model(theirs), labels)


def test_multi_step_attacks_come_near_the_known_optimum_of_a_linear_model():
    model, images, labels = linear_problem(2)
    threats = make_threats({"linf": 0.01, "l2": 0.15, "l1": 0.5})
    slope = model[1].weight[1 - labels] - model[1].weight[labels]

    def gain(points):
        return (slope * (points - images).flatten(1)).sum(1).detach()

    def scaled(points):
        return model(points) / 20

    losses = losses_for(labels)
    best = [gain(threat.steepest(images, slope.view_as(images))) for threat in threats]
    for threat, optimum in zip(threats, best, strict=True):
        assert (gain(pgd_attack(scaled, images, threat, losses, images, 10)) > 0.9 * optimum).all()
        assert (
            gain(apgd_attack(scaled, images, threat, losses, labels, 30).points) > 0.9 * optimum
        ).all()
    assert (
        gain(msd_attack(scaled, images, threats, losses, 50)) > 0.9 * torch.stack(best).amax(0)
    ).all()
