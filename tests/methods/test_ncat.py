import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from pipeline import NCATLoss
from pipeline.attacks.gradient import input_gradient
from pipeline.methods import make_method
from pipeline.methods.batch import Batch
from pipeline.methods.curriculum import Curriculum
from pipeline.methods.model import TrainingModel
from pipeline.models.resnet import resnet18
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.randomness import Randomness
from tests.support import linear_problem


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.calls.append((str(operation), args))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_a_step_reads_nothing_back_uses_no_svd_and_costs_eight_passes(norm):
    """Tensors on the meta device have no values, so any read by the host raises."""
    model = resnet18(10).to("meta")
    images, labels = torch.empty(64, 3, 32, 32), torch.empty(64, dtype=torch.int64)
    batch = Batch(images.to("meta"), labels.to("meta"), Randomness(0))
    recipe = load_recipe("cifar10-ncat", [f"method.threats={norm}"])
    method, half = make_method(recipe.method), torch.tensor(0.5, device="meta")
    adversary = Curriculum(method, recipe.radii, 100).adversary(norm, half, {"lambda": half})
    with Recorder() as recorder:
        method.loss(TrainingModel(model), batch, adversary).loss.backward()

    assert all(parameter.grad is not None for parameter in model.parameters())
    assert not [name for name, _ in recorder.calls if "svd" in name or "eig" in name]
    forward = sum(name == "aten.convolution.default" for name, _ in recorder.calls)
    masks = [args[-1] for name, args in recorder.calls if "convolution_backward" in name]
    # Twenty convolutions, less the stem's input gradient in the two passes that train.
    assert forward + sum(map(sum, masks)) == 8 * 20 - 2


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], ["linf l1", "l1 linf", "linf l1", "l1 linf"]),
        (["method.period=2"], ["linf l1", "linf l1", "l1 linf", "l1 linf"]),
        (["method.switch_together=true"], ["linf linf", "l1 l1", "linf linf", "l1 l1"]),
    ],
)
def test_threats_alternate_by_step_and_micro_batch(overrides, expected):
    recipe = load_recipe("cifar10-ncat", overrides)
    curriculum = Curriculum(make_method(recipe.method), recipe.threats, 100)
    norms = [[curriculum.threat_name(step, each) for each in (0, 1)] for step in range(4)]
    assert [" ".join(pair) for pair in norms] == expected


def test_the_radius_rises_from_zero_and_is_held():
    recipe = load_recipe("cifar10-ncat-l1")
    curriculum = Curriculum(make_method(recipe.method), recipe.threats, 100)
    radii = [12 * curriculum.radius_fraction(step) for step in (0, 45, 90, 99)]
    assert radii == pytest.approx([0, 6, 12, 12])


def test_scaling_saves_an_fp16_attack_from_underflow_and_flags_its_overflow():
    model, images, _ = linear_problem(10)

    def signs(network):
        return network.attack(input_gradient, images, lambda logits: 1e-8 * logits[:, 0])[1].sign()

    assert not signs(TrainingModel(model, torch.float16)).any()
    scaled = TrainingModel(model, torch.float16, loss_scale=torch.tensor(2.0**16))
    assert (signs(scaled) == signs(TrainingModel(model))).float().mean() > 0.99
    assert scaled.flag_overflow(torch.tensor(2.0)) == 2
    overflowing = TrainingModel(model, torch.float16, loss_scale=torch.tensor(2.0**50))
    signs(overflowing)
    assert overflowing.flag_overflow(torch.tensor(2.0)).isnan()


def test_the_loss_drops_into_a_plain_loop_and_resumes():
    torch.manual_seed(0)
    _, images, labels = linear_problem(3, count=70)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 32), nn.BatchNorm1d(32), nn.Linear(32, 3))
    criterion = NCATLoss(model, total_steps=40, threats={"linf": "2/255", "l1": 1}, weight=1)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = criterion(images, labels)
        loss.backward()
        optimizer.step()
    assert (model(images).argmax(1) == labels).all()

    soft = nn.functional.one_hot(labels).float()
    torch.testing.assert_close(criterion.eval()(images, soft), criterion(images, labels))
    criterion.train()
    with pytest.raises(ValueError, match="steps=50 has no effect on ncat"):
        NCATLoss(model, 40, steps=50)

    resumed = NCATLoss(model, total_steps=40, threats={"linf": "2/255", "l1": 1}, weight=1)
    resumed.load_state_dict(criterion.state_dict())
    assert resumed(images, labels) == criterion(images, labels)
    with pytest.raises(ValueError, match="Normalise inside the model"):
        NCATLoss(model, 40)(images - 0.5, labels)
