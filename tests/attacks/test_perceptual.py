import json

import numpy as np
import pytest
import torch
import torchvision

from pipeline import evaluate, load_model
from pipeline.data.dataset import held_out_images
from pipeline.data.opening import open_dataset
from pipeline.errors import PipelineError
from pipeline.evaluation.verifier import check_allowed
from pipeline.threats.perceptual import PPGD
from tests.support import CPU, distance_between, perceptual_distance, train_here


@pytest.fixture(scope="module")
def plain(source, tmp_path_factory):
    settings = ["method.name=plain", "data.train_images=null", "data.validation_images=0"]
    return train_here(source, tmp_path_factory.mktemp("plain"), *settings)


def test_ppgd_stays_in_its_bound_breaks_a_plain_model_and_is_outside_the_union(
    cli, plain, source, tmp_path
):
    options = ["--suite=fast", "--images=24", "--threat=linf=1/255", "--curve-images=0"]
    options += ["--chunk-size=8", "--ppgd-network=self", "--ppgd-bound=0.8", "--save-adversarials"]
    assert "PPGD 0.8 by self" in cli("evaluate", plain, *options, "--out", tmp_path / "whole")
    results = json.loads((tmp_path / "whole/results.json").read_text())
    assert results["union"] == results["robust"]["linf"] > 0.7
    assert results["ppgd"]["network"] == "self"
    assert results["ppgd"]["accuracy"] < 0.1

    saved, model = np.load(tmp_path / "whole/adversarial-ppgd.npz"), load_model(plain)
    images, labels = held_out_images(open_dataset(source), "test", range(24), CPU)
    attacked, images, labels = (
        torch.tensor(saved["images"]),
        images[saved["index"]],
        labels[saved["index"]],
    )
    assert (model(attacked).argmax(1) != labels).all()
    assert 0 <= attacked.min() <= attacked.max() <= 1
    assert perceptual_distance(model, images, attacked).max() <= 0.8 * 1.001

    for shard in ("1/2", "0/2"):
        cli("evaluate", plain, *options, "--out", tmp_path / "shards", "--shard", shard)
    verdicts = [(tmp_path / name / "per_image.csv").read_text() for name in ("whole", "shards")]
    assert verdicts[0] == verdicts[1]
    assert verdicts[0].startswith("index,label,clean,linf,ppgd\n")
    other = cli(
        "evaluate", plain, *options, "--ppgd-bound=1", "--out", tmp_path / "whole", status=2
    )
    assert "bound 0.8 by self there" in other

    cli(
        "evaluate",
        "--deepen",
        tmp_path / "whole",
        "--suite=fast",
        "--seed=1",
        "--out",
        tmp_path / "deep",
    )
    cli("evaluate", plain, *options[:4], "--out", tmp_path / "without")
    cli("report", tmp_path, "--out", tmp_path / "report")
    assert "| PPGD |" in (tmp_path / "report/report.md").read_text()


def test_a_tiny_bound_leaves_survivors_in_the_python_api(plain, source):
    images, labels = held_out_images(open_dataset(source), "test", range(4), CPU)
    found = evaluate(
        load_model(plain), images, labels, {"linf": 0.001}, "fast", ppgd="self", ppgd_bound=0.005
    )
    assert found.ppgd.accuracy == found.clean == found.per_image["ppgd"].mean() > 0


def test_alexnet_from_a_file_measures_by_its_five_activations(tmp_path):
    torch.manual_seed(0)
    alexnet, (first, second) = torchvision.models.alexnet().features, torch.rand(2, 2, 3, 64, 64)
    torch.save(alexnet.state_dict(prefix="features."), tmp_path / "alexnet.pth")
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = distance_between(
        *([alexnet[:end](normalise(each)) for end in (2, 5, 8, 10, 12)] for each in (first, second))
    ).max()
    threat = PPGD(float(expected), network=str(tmp_path / "alexnet.pth")).loaded()
    check_allowed(first, second, threat)
    with pytest.raises(PipelineError, match="left its ppgd ball"):
        check_allowed(first, second, threat.scaled(0.995))
