import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from pipeline.models import convolution
from pipeline.models.convolution import Convolution, by_patches, winograd
from pipeline.models.resnet import resnet18


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(convolution, "IS_FASTER_HERE", True)
    monkeypatch.setattr(convolution, "IMAGES_A_THREAD", 0)


def with_gradients(convolve, features, weight, pull):
    inputs = features.clone().requires_grad_(), weight.clone().requires_grad_()
    output = convolve(*inputs)
    return output, *torch.autograd.grad(output, inputs, pull.to(output))


def directly(features, weight, stride=1):
    return torch.conv2d(features, weight, stride=stride, padding=weight.shape[-1] // 2)


@pytest.mark.parametrize("seed", range(8))
def test_winograd_gives_the_direct_convolution_and_its_gradients(seed):
    torch.manual_seed(seed)
    images, inputs, outputs, height, width = torch.randint(1, 6, [5]).tolist()
    features = torch.randn(images, inputs, 2 * height, 2 * width, dtype=torch.float64)
    weight = torch.randn(outputs, inputs, 3, 3, dtype=torch.float64)
    pull = torch.randn(images, outputs, 2 * height, 2 * width)
    if seed % 2:
        features, weight = (x.to(memory_format=torch.channels_last) for x in (features, weight))
    torch.testing.assert_close(
        with_gradients(lambda x, w: winograd(x, w, torch.float64), features, weight, pull),
        with_gradients(directly, features, weight, pull),
    )


def test_in_bf16_winograd_rounds_under_twice_as_much_as_the_direct_way():
    torch.manual_seed(0)
    given = torch.randn(4, 256, 8, 8).relu(), torch.randn(256, 256, 3, 3), torch.randn(4, 256, 8, 8)
    exact = with_gradients(directly, *given)
    direct = with_gradients(lambda x, w: directly(x.bfloat16(), w.bfloat16()), *given)
    short = with_gradients(lambda x, w: winograd(x, w, torch.bfloat16), *given)
    for ours, theirs, right in zip(short, direct, exact, strict=True):
        assert (ours - right).norm() < 2 * (theirs - right).norm()


@pytest.mark.parametrize("seed", range(8))
def test_patches_give_the_direct_convolution_and_its_gradients(seed):
    torch.manual_seed(seed)
    images, inputs, outputs, height, width = torch.randint(1, 8, [5]).tolist()
    size, stride = 1 + 2 * (seed % 2), 2 + seed // 4
    features = torch.randn(images, inputs, height, width, dtype=torch.float64)
    weight = torch.randn(outputs, inputs, size, size, dtype=torch.float64)
    given = features, weight, torch.randn_like(directly(features, weight, stride))
    torch.testing.assert_close(
        with_gradients(lambda x, w: by_patches(x, w, stride, torch.float64), *given),
        with_gradients(lambda x, w: directly(x, w, stride), *given),
    )


@pytest.mark.parametrize(
    ("side", "stride", "dtype", "direct"),
    [
        (8, 1, torch.bfloat16, False),
        (7, 2, torch.bfloat16, False),
        (7, 1, torch.bfloat16, True),
        (16, 1, torch.bfloat16, True),
        (32, 2, torch.bfloat16, True),
        (8, 1, torch.float16, True),
        (8, 1, None, True),
    ],
)
def test_only_small_maps_in_bf16_leave_the_direct_way(side, stride, dtype, direct):
    with (
        torch.autocast("cpu", dtype, enabled=dtype is not None),
        FlopCounterMode(display=False) as counter,
    ):
        Convolution(256, 256, stride=stride)(torch.zeros(1, 256, side, side))
    assert (torch.ops.aten.convolution in counter.get_flop_counts()["Global"]) == direct


def test_resnet18_compiles_as_one_graph():
    model = resnet18(10).eval()
    images = torch.rand(2, 3, 16, 16)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        found = torch.compile(model, backend="eager", fullgraph=True)(images)
        torch.testing.assert_close(found, model(images))
