import torch
import torchvision
from torch import nn

from pipeline.models.resnet import preact_resnet18, resnet18


def test_resnet18_is_torchvisions_with_the_cifar_stem():
    theirs, ours = torchvision.models.resnet18(num_classes=10), resnet18(10)
    theirs.conv1, theirs.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.rand(4, 3, 32, 32)
    torch.testing.assert_close(ours(images), theirs(images))


def test_the_preactivation_form_has_the_usual_parameter_count():
    assert sum(value.numel() for value in preact_resnet18(10).parameters()) == 11_172_170
