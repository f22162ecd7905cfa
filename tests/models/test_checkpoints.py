"""Checkpoints as other repositories save them, into networks as those repositories write them."""

import argparse
import os
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from pipeline.config.components import load_reference
from pipeline.config.model import typed_argument, typed_model_args
from pipeline.config.names import MODELS
from pipeline.models.architectures import ARCHITECTURES
from pipeline.models.outside import open_model
from tests.support import CPU

SOURCE = """
import types
import torch
from torch import nn

class Block(nn.Identity):
    pass

class Net(nn.Module):
    def __init__(self, n_cls, widths=(4,), activation=nn.ReLU, block=nn.Identity, cuda=False):
        super().__init__()
        self.shift = torch.full((3, 1, 1), 0.5)
        if cuda:
            self.shift = self.shift.cuda() + torch.zeros(1, device="cuda:0")
        self.conv, self.bn = nn.Conv2d(3, widths[0], 4, 4), nn.BatchNorm2d(widths[0])
        self.rest = nn.Sequential(activation(), block(), nn.Flatten())
        self.fc = nn.Linear(4 * widths[0], n_cls)

    def forward(self, images):
        return self.fc(self.rest(self.bn(self.conv(images - self.shift))))

class Packed(Net):
    def forward(self, images):
        return types.SimpleNamespace(logits=super().forward(images))

def on_the_gpu(classes):
    return nn.DataParallel(Net(classes, cuda=True).to("cuda")).cuda()
"""
IMAGES = torch.rand(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Settings(dict):
    pass


@pytest.fixture
def file(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    return tmp_path / "net.py"


@pytest.fixture
def network(file):
    network = load_reference(f"{file}:Net")(7)
    network(IMAGES)  # BatchNorm gets statistics of its own.
    return network.eval()


def opened(file, saved, name="Net", entry="", **options):
    torch.save(saved, file.with_name("saved.pt"))
    checkpoint = file.with_name(f"saved.pt{entry}")
    return open_model(f"{file}:{name}", None, CPU, checkpoint=checkpoint, classes=10, **options)[
        0
    ].eval()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "layout",
    [
        lambda state: state,
        lambda state: state | {"epoch": 3},
        lambda state: prefixed("_orig_mod.module.", state),
        lambda state: {key.replace(".", "._orig_mod."): value for key, value in state.items()},
        lambda state: {"net": state, "acc": np.float64(0.9), "best": torch.tensor(0.9)},
        lambda state: {"model_state_dict": prefixed("module.0.", state)},
        lambda state: {
            "state_dict": prefixed("model.", state),
            "args": argparse.Namespace(out=Path()),
        },
        lambda state: {
            "a": {"b": state},
            "log": defaultdict(list, loss=[np.ones(2)]),
            "c": Settings(a=1),
        },
        lambda state: {"weights": state, "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
        lambda state: prefixed("model.", state) | prefixed("attacker.model.", state),
    ],
)
def test_the_usual_layouts_give_the_networks_own_logits(file, network, layout):
    assert opened(file, layout(network.state_dict()))(IMAGES).equal(network(IMAGES))


def test_safetensors_and_torchs_old_format_are_read(file, network):
    old, safe = file.with_name("old.pth"), file.with_name("plain.safetensors")
    saved = {"net": network.state_dict(), "args": argparse.Namespace(), "acc": np.float32(1)}
    torch.save(saved, old, _use_new_zipfile_serialization=False)
    save_file(network.state_dict(), safe)
    for path in (old, safe):
        model, _ = open_model(f"{file}:Net", None, CPU, checkpoint=path)
        assert model.eval()(IMAGES).equal(network(IMAGES))
        with pytest.raises(ValueError, match="--checkpoint"):
            open_model(str(path), None, CPU)


def test_a_choice_between_state_dicts_is_the_users(file, network):
    state = network.state_dict()
    saved = {"student": {key: 0 * value for key, value in state.items()}, "teacher": state}
    with pytest.raises(ValueError, match=r"saved\.pt:student or .*saved\.pt:teacher"):
        opened(file, saved)
    assert opened(file, saved, entry=":teacher")(IMAGES).equal(network(IMAGES))


def test_a_normalisation_is_never_dropped_in_silence(file, network):
    behind, expected = prefixed("module.1.", network.state_dict()), network((IMAGES - 0.5) / 0.25)
    with pytest.raises(ValueError, match="--normalize"):
        opened(file, behind)
    assert opened(file, behind, normalize="0.5:1/4")(IMAGES).equal(expected)
    behind |= {
        "module.0.mean": torch.full((1, 3, 1, 1), 0.5),
        "module.0.std": torch.full((3,), 0.25),
    }
    assert opened(file, behind)(IMAGES).equal(expected)
    with pytest.raises(ValueError, match="its own normalisation"):
        opened(file, behind, normalize="cifar10")


@pytest.mark.parametrize(
    "text", ["cifar", "0.5", "0.5:0", "125,123,114:63,62,67", "0,0:1,1", "nan:1"]
)
def test_a_wrong_normalisation_is_refused(file, network, text):
    with pytest.raises(ValueError, match="--normalize"):
        opened(file, network.state_dict(), normalize=text)


def test_a_misfit_is_explained_with_the_files_own_names(file, network):
    state = prefixed("module.0.", network.state_dict())
    with pytest.raises(ValueError, match=r"module\.0\.conv\.weight has shape \(4, 3, 4, 4\)"):
        opened(file, state, arguments={"widths": "[8]"})
    with pytest.raises(ValueError, match=r"they have module\.0\.extra\.weight"):
        opened(file, state | {"module.0.extra.weight": torch.ones(1)})
    del state["module.0.bn.running_var"]
    with pytest.raises(ValueError, match=r"they lack bn\.running_var"):
        opened(file, state)
    with pytest.raises(ValueError, match=r"takes \(n_cls, widths.*'depth'"):
        opened(file, state, arguments={"depth": "3"})


@pytest.mark.parametrize(
    "save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value, 2))]
)
def test_no_code_in_a_checkpoint_runs(file, network, save):
    class Call:
        def __init__(self, function):
            self.function = function

        def __reduce__(self):
            return self.function, (str(file.with_name("ran")),)

    for function in (os.mkdir, os.makedirs):
        save({"weight": Call(function)}, file.with_name("bad.pt"))
        with pytest.raises(ValueError, match=r"state_dict\(\)"):
            open_model(f"{file}:Net", None, CPU, checkpoint=file.with_name("bad.pt"))
    assert not file.with_name("ran").exists()


def test_arguments_name_layers_and_nothing_else(file, network):
    arguments = {"activation": "nn.SiLU", "block": ":Block"}
    layers = opened(file, network.state_dict(), arguments=arguments).network.rest
    assert [type(layer).__name__ for layer in layers[:2]] == ["SiLU", "Block"]
    with pytest.raises(ValueError, match="names no layer"):
        opened(file, network.state_dict(), arguments={"block": ":torch"})


def test_arguments_are_typed():
    texts = ["28", "1e-3", "False", "true", "null", "none", "2,2", "[1, a]", "(0.5,)", "cuda:0"]
    typed = typed_model_args(dict(enumerate(texts))).values()
    assert repr(list(typed)) == repr(
        [28, 1e-3, False, True, None, "none", [2, 2], [1, "a"], [0.5], "cuda:0"]
    )


@given(st.text("1.e,'()[]truNon -", max_size=8))
def test_a_stored_argument_reads_back_unchanged(text):
    assert typed_argument(typed_argument(text)) == typed_argument(text)


def test_a_module_is_named_and_its_logits_are_unwrapped(file, network, monkeypatch):
    monkeypatch.syspath_prepend(file.parent)
    file.rename(file.with_name("their_nets.py"))
    torch.save(network.state_dict(), file.with_name("saved.pt"))
    model, _ = open_model("their_nets:Packed", None, CPU, checkpoint=file.with_name("saved.pt"))
    assert model.eval()(IMAGES).equal(network(IMAGES))


def test_a_factory_that_calls_cuda_runs_wherever_it_is_put(file, network):
    model = opened(file, network.state_dict(), name="on_the_gpu")
    assert model(IMAGES).equal(network(IMAGES))
    assert model.to("meta")(IMAGES.to("meta")).shape == (5, 7)


def test_recipes_know_every_built_in_network():
    assert tuple(ARCHITECTURES) == MODELS


def test_a_transformers_classifier_brings_its_normalisation_and_classes(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "cat", 1: "dog"}
    )
    theirs = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(
        do_resize=False, image_mean=[0.1, 0.2, 0.3], image_std=[0.5, 0.4, 0.3]
    )
    theirs.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    pixels = (255 * IMAGES).byte()
    model, info = open_model(f"hf:{tmp_path}", None, CPU)
    expected = theirs(**processor(list(pixels), return_tensors="pt")).logits
    torch.testing.assert_close(model(pixels / 255), expected)
    assert info.classes == ["cat", "dog"]

    theirs.resnet.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="not a trained classifier"):
        open_model(f"hf:{tmp_path}", None, CPU)
