"""Each method's loss and weight gradient equal a plain transcription of its definition.

The transcriptions share three things with the product: the random numbers, APGD and PAT's attack.
The tests of the attacks compare those two with independent references.
"""

import copy
from dataclasses import dataclass

import pytest
import torch
from scipy.optimize import brentq
from torch import nn
from torch.nn.functional import one_hot

from pipeline import attacks
from pipeline.methods import METHODS, make_method
from pipeline.methods.batch import Batch
from pipeline.methods.curriculum import Curriculum
from pipeline.methods.model import TrainingModel
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.randomness import Randomness
from pipeline.threats import make_threat

# Each of these is the strongest for some images. No ℓ∞ or ℓ2 attack reaches 0 or 1.
RADII = {"linf": 0.03, "l2": 0.174, "l1": 0.51}
CLASSES, GROUP, KEY = 5, 8, Randomness(7)
# The curriculum is part of the way up: half of each radius in the recipe, and three quarters of λ.
FRACTION, LAMBDA, NOISE = 0.5, 3.0, 0.5 * 4 / 255


@dataclass
class Problem:
    f: nn.Module
    x: torch.Tensor
    y: torch.Tensor  # a row of probabilities for each image
    smoothing: float

    def errors(self, logits, smoothing=0):
        targets = (1 - smoothing) * self.y + smoothing / CLASSES
        return -(targets * logits.log_softmax(1)).sum(1)

    def training_errors(self, images):
        return self.errors(self.f(images), self.smoothing)

    def gradient(self, at, objective=None):
        at = at.detach().requires_grad_()
        return torch.autograd.grad((objective or self.errors)(self.f(at)).sum(), at)[0]

    def apgd(self, norm, steps=10):
        threat, classes = make_threat(norm, RADII[norm]), self.y.argmax(1)
        return attacks.apgd_attack(self.f, self.x, threat, self.errors, classes, steps)


def worst_of(candidates, errors):
    places = torch.stack(errors).argmax(0)
    return torch.stack([candidates[place][image] for image, place in enumerate(places)])


def kl(first, second):
    p, q = first.softmax(1), second.softmax(1)
    return (p * (p / q).log()).sum(1)


def nuclear(differences):
    return sum(torch.linalg.svdvals(group).sum() for group in differences.split(GROUP))


def steepest_move(norm, points, gradient, stretch=1):
    radius = stretch * RADII[norm]
    if norm == "linf":
        return radius * gradient.sign()
    if norm == "l2":
        return radius * gradient / gradient.norm(2, dim=(1, 2, 3), keepdim=True)
    moves = torch.zeros_like(points)
    for move, point, slope in zip(
        *(each.flatten(1) for each in (moves, points, gradient)), strict=True
    ):
        left = radius
        for pixel in slope.abs().argsort(descending=True):
            size = min(left, float(1 - point[pixel] if slope[pixel] > 0 else point[pixel]))
            move[pixel], left = size * slope[pixel].sign(), left - size
    return moves


def into_ball(norm, moves):
    radius = RADII[norm]
    if norm == "linf":
        return moves.clamp(-radius, radius)
    if norm == "l2":
        return moves.renorm(2, 0, radius)

    def shrunk(move):
        def excess(cut):
            return float((move.abs() - cut).relu().sum()) - radius

        cut = brentq(excess, 0, 1) if excess(0) > 0 else 0
        return move.sign() * (move.abs() - cut).relu()

    return torch.stack([shrunk(move) for move in moves])


def ascend(p, start, objective=None):
    """Ten ℓ∞ steps of a quarter of the radius."""
    points = start
    for _ in range(10):
        move = steepest_move("linf", points, p.gradient(points, objective)) / 4
        points = p.x + into_ball("linf", points + move - p.x)
    return points


def uniform_noise(p):
    return RADII["linf"] * KEY.fork("start").uniform_like(p.x)


def plain(p):
    return p.training_errors(p.x).mean()


def rfgsm(p):
    noise = uniform_noise(p)
    move = into_ball("linf", noise + RADII["linf"] * p.gradient(p.x + noise).sign())
    return p.training_errors(p.x + move).mean()


def nfgsm(p):
    start = p.x + 2 * uniform_noise(p)
    return p.training_errors(start + RADII["linf"] * p.gradient(start).sign()).mean()


def pgd(p):
    return p.training_errors(ascend(p, p.x + uniform_noise(p))).mean()


def trades(p):
    clean, start = p.f(p.x), p.x + 0.001 * KEY.fork("start").normal_like(p.x)
    attacked = ascend(p, start, lambda logits: kl(clean.detach(), logits))
    return (p.training_errors(p.x) + 6 * kl(clean, p.f(attacked))).mean()


def ncat(p, norm, key=KEY):
    def objective(logits):
        return p.errors(logits).sum() + LAMBDA * nuclear(logits - clean.detach())

    clean, noise = p.f(p.x), NOISE * key.fork("noise").signs_like(p.x)
    move = steepest_move(norm, p.x, p.gradient(p.x + noise, objective))
    attacked = p.x + (into_ball(norm, noise + move) if norm == "linf" else move)
    return (p.training_errors(p.x).sum() + LAMBDA * nuclear(p.f(attacked) - clean)) / len(p.x)


def ncat_avg(p):
    return sum(ncat(p, norm, KEY.fork(norm)) for norm in RADII) / 3


def mast(p):
    def margins(logits):
        is_label = one_hot(p.y.argmax(1), CLASSES).bool()
        return 0.2 * (logits[~is_label].view(len(logits), -1) / 0.2).logsumexp(1) - logits[is_label]

    gradient = p.gradient(p.x, margins)
    attacked = p.x + steepest_move("linf", p.x, gradient)
    draws = KEY.fork("height").uniform_like(torch.empty(len(p.x)))
    for row in range(2, len(p.x), 3):
        height, one = min(1, 0.8 + 0.6 * float(draws[row])), slice(row, row + 1)
        move = height * steepest_move("l1", p.x[one], gradient[one], 1.8 / height)
        assert move.abs().sum() == pytest.approx(1.8 * RADII["l1"])
        attacked[one] = p.x[one] + move
    error = (p.training_errors(p.x) + p.training_errors(attacked)).mean() / 2
    drift = nuclear(p.f(attacked) - p.f(p.x)) / len(p.x)
    return error + 0.75 * (2.5 * drift + 4 * torch.sigmoid(5 * margins(p.f(attacked))).mean())


def apgd(p, norm, steps=10):
    return p.training_errors(p.apgd(norm, steps).points).mean()


def avg(p):
    return sum(apgd(p, norm) for norm in RADII) / 3


def maximum(p):
    found = [p.apgd(norm) for norm in RADII]
    errors = [each.loss for each in found]
    assert set(torch.stack(errors).argmax(0).tolist()) == {0, 1, 2}  # Each attack wins somewhere.
    return p.training_errors(worst_of([each.points for each in found], errors)).mean()


def msd(p):
    """Twelve steps, each of 2.5/12 of a radius."""
    points = p.x
    for _ in range(12):
        gradient = p.gradient(points)
        aims = {norm: points + 2.5 / 12 * steepest_move(norm, points, gradient) for norm in RADII}
        tries = [p.x + into_ball(norm, aim - p.x) for norm, aim in aims.items()]
        points = worst_of(tries, [p.errors(p.f(each)) for each in tries])
    return p.training_errors(points).mean()


def ramp(p):
    dense, sparse = p.apgd("linf").points, p.apgd("l1").points
    errors = torch.stack([p.training_errors(dense), p.training_errors(sparse)])
    right = p.f(dense).argmax(1) == p.y.argmax(1)
    assert 0 < right.sum() < len(right) and 0 < errors.argmax(0).sum() < len(right)
    return errors.amax(0).mean() + 5 * kl(p.f(dense), p.f(sparse))[right].mean()


def ramp_with_clean_copy(p):
    """The copy starts from the same weights, and its gradient does not reach the model's."""
    return ramp(p) + plain(p).detach()


def pat(p):
    fixed = copy.deepcopy(p.f).eval()
    perception, bound = attacks.Perception(fixed, fixed, None), torch.tensor(FRACTION * 0.5)
    labels = p.y if p.smoothing else p.y.argmax(1)
    attacked = attacks.fast_lagrangian(perception, p.x, labels, bound, KEY.fork("start"), 10)
    return p.training_errors(attacked).mean()


# The method with any settings, the threat whose turn it is, and the definition.
DEFINITIONS = [
    ("plain", "linf", plain),
    ("rfgsm", "linf", rfgsm),
    ("nfgsm", "linf", nfgsm),
    ("pgd", "linf", pgd),
    ("trades", "linf", trades),
    (f"nuat group_size={GROUP}", "linf", lambda p: ncat(p, "linf")),
    (f"ncat group_size={GROUP}", "linf", lambda p: ncat(p, "linf")),
    (f"ncat group_size={GROUP}", "l1", lambda p: ncat(p, "l1")),
    (f"ncat group_size={GROUP} threats=l2", "l2", lambda p: ncat(p, "l2")),
    (f"ncat-avg group_size={GROUP}", "linf", ncat_avg),
    (f"mast group_size={GROUP}", "linf", mast),
    ("apgd", "l1", lambda p: apgd(p, "l1")),
    ("sat", "l2", lambda p: apgd(p, "l2")),
    ("sat", "l1", lambda p: apgd(p, "l1", steps=20)),
    ("eat", "linf", lambda p: apgd(p, "linf")),
    ("avg", "linf", avg),
    ("max", "linf", maximum),
    ("msd steps=12", "linf", msd),
    ("ramp clean_copy=false", "l1", ramp),
    ("ramp", "linf", ramp_with_clean_copy),
    ("pat", "linf", pat),
]


def make_problem(is_soft):
    torch.manual_seed(0)
    convolution = [nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.SiLU()]
    model = nn.Sequential(*convolution, nn.Flatten(), nn.Linear(6 * 4 * 4, CLASSES))
    model[-1].weight.data *= 6
    images = 0.1 + 0.8 * torch.rand(2 * GROUP, 3, 4, 4)
    labels = one_hot(model(images).argmax(1), CLASSES).float()
    if is_soft:  # As under CutMix, with label smoothing too.
        labels = 0.8 * labels + 0.2 * labels.roll(1, 0)
    return Problem(model, images, labels, 0.1 * is_soft)


def products_loss(p, words, norm):
    name, *settings = words.split()
    overrides = [f"method.{each}" for each in (f"name={name}", *settings)]
    method = make_method(load_recipe("cifar10-ncat", [*overrides, "model.weights=unread"]).method)
    method.setup(p.f)
    radii = {each: radius / FRACTION for each, radius in RADII.items()}
    schedule = {key: torch.tensor(value) for key, value in method.schedule(0.75).items()}
    adversary = Curriculum(method, radii, 100).adversary(norm, torch.tensor(FRACTION), schedule)
    batch = Batch(p.x, p.y if p.smoothing else p.y.argmax(1), KEY, p.smoothing)
    return method.loss(TrainingModel(p.f), batch, adversary).loss


def test_every_method_has_a_definition():
    assert {words.split()[0] for words, _, _ in DEFINITIONS} == set(METHODS.built_in)


@pytest.mark.parametrize("is_soft", [False, True], ids=["classes", "soft labels"])
@pytest.mark.parametrize(
    ("words", "norm", "definition"), DEFINITIONS, ids=[" ".join(each[:2]) for each in DEFINITIONS]
)
def test_the_loss_and_its_gradient_are_as_defined(words, norm, definition, is_soft):
    def with_gradient(loss_of):
        p = make_problem(is_soft)
        loss = loss_of(p)
        parts = torch.autograd.grad(loss, list(p.f.parameters()))
        return loss.item(), torch.cat([part.flatten() for part in parts])

    found, found_gradient = with_gradient(lambda p: products_loss(p, words, norm))
    expected, gradient = with_gradient(definition)
    assert found == pytest.approx(expected, rel=1e-3)
    assert (found_gradient - gradient).norm() < 5e-3 * gradient.norm()
