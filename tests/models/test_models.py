import subprocess
import sys

import pytest
import torch
import torchvision
from torch import nn

from pipeline import load_model
from pipeline.models.resnet import preact_resnet18, resnet18


def test_resnet18_is_torchvisions_with_the_cifar_stem():
    theirs, ours = torchvision.models.resnet18(num_classes=10), resnet18(10)
    theirs.conv1, theirs.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.rand(4, 3, 32, 32)
    torch.testing.assert_close(ours(images), theirs(images))


def test_the_preactivation_form_has_the_usual_parameter_count():
    assert sum(value.numel() for value in preact_resnet18(10).parameters()) == 11_172_170


def test_an_exported_program_runs_at_any_batch_size_without_this_project(cli, trained, tmp_path):
    cli("export", trained, "--out", tmp_path / "model.pt2")
    images = torch.rand(5, 3, 32, 32)
    torch.save((images, load_model(trained)(images).detach()), tmp_path / "expected.pt")
    script = (
        "import sys, torch; sys.modules['pipeline'] = None\n"
        "model = torch.export.load('model.pt2').module()\n"
        "x, logits = torch.load('expected.pt')\n"
        "for n in (1, 5): torch.testing.assert_close(model(x[:n]), logits[:n], atol=1e-4, rtol=0)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("weights", ["best", "last", "raw"])
def test_exported_weights_load_as_the_runs(cli, trained, tmp_path, weights):
    cli("export", trained, "--weights", weights, "--out", tmp_path / "model.safetensors")
    states = (load_model(tmp_path / "model.safetensors"), load_model(trained, weights))
    torch.testing.assert_close(*(model.state_dict() for model in states), rtol=0, atol=0)
