"""ImageNet's layouts, and real photographs against plain torchvision and timm."""

import csv
import json
import shutil
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from torchvision import datasets, transforms

from pipeline.artifacts.metrics import read_metrics
from pipeline.data.opening import open_dataset
from pipeline.data.sources.imagenet import all_classes, read_class_list
from pipeline.errors import Stopped
from tests.support import TINY, StopAfter, run, same_files, train_here


@pytest.fixture
def prepare(cli):
    def call(source, out, *options, status=0):
        return cli(
            "prepare", "imagenet100", "--source", source, "--out", out, *options, status=status
        )

    return call


def test_the_default_classes_are_the_papers(photographs):
    assert all_classes()[::10] == read_class_list(photographs.parent / "imagenet100-classes.txt")


def test_pixels_and_clean_verdicts_are_those_of_plain_torchvision(
    cli, prepare, photographs, pretrained_name, tmp_path
):
    import timm

    store = tmp_path / "store"
    assert "no image of 84 class(es)" in prepare(photographs, store, status=2)
    assert "imagenet100: 0 train, 0 validation, 100 test" in prepare(
        photographs, store, "--splits=val"
    )
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()]
    plain = datasets.ImageFolder(photographs / "val", transforms.Compose(steps))
    classes = all_classes()[::10]
    pixels = torch.stack([image for image, label in plain if plain.classes[label] in classes])
    assert open_dataset(store).held_out("test", range(100))[0].equal(pixels.permute(0, 2, 3, 1))

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        right = model(normalise(pixels[:40] / 255))[:, ::10].argmax(1) == torch.arange(40)
    options = ["--suite=fast", "--images=40", "--threat=linf=64/255", "--curve-images=0"]
    cli("evaluate", "--model", pretrained_name, "--data", store, "--out", tmp_path / "e", *options)
    with (tmp_path / "e/per_image.csv").open() as file:
        assert [row["clean"] == "1" for row in csv.DictReader(file)] == right.tolist()
    assert 0.8 < right.float().mean() < 1
    assert "evaluation alone" in cli(
        "train", "imagenet100-ncat", "--data", store, "--out", tmp_path / "r", status=2
    )


@pytest.mark.parametrize("layout", ["kaggle", "devkit", "devkit archive", "wordnet ids"])
def test_flat_validation_images_give_the_same_store(prepare, photographs, tmp_path, layout):
    classes = all_classes()[:30:10]
    (tmp_path / "three.txt").write_text("\n".join(classes))
    options = ["--splits=val", "--classes", tmp_path / "three.txt"]
    source, order = tmp_path / "flat", [classes[2], classes[0], all_classes()[30], classes[1]]
    flat = source / ("ILSVRC/Data/CLS-LOC/val" if layout == "kaggle" else "val")
    flat.mkdir(parents=True)
    names = [f"ILSVRC2012_val_{number:08d}" for number in range(1, 5)]
    for name, wordnet_id in zip(names, order, strict=True):
        shutil.copy(next((photographs / "val" / wordnet_id).iterdir()), flat / f"{name}.JPEG")
    assert "no labels file" in prepare(source, tmp_path / "store", *options, status=2)

    if layout == "kaggle":
        rows = [f"{name},{label} 1 2 3 4 " for name, label in zip(names, order, strict=True)]
        (source / "LOC_val_solution.csv").write_text(
            "\n".join(["ImageId,PredictionString", *rows[::-1]])
        )
    elif layout == "wordnet ids":
        (source / "imagenet_2012_validation_synset_labels.txt").write_text("\n".join(order))
    else:
        data = source / "ILSVRC2012_devkit_t12/data"
        data.mkdir(parents=True)
        (data / "ILSVRC2012_validation_ground_truth.txt").write_text("4\n3\n2\n1\n")
        synsets = list(enumerate(order[::-1], 1))
        savemat(
            data / "meta.mat",
            {"synsets": np.array(synsets, [("ILSVRC2012_ID", "O"), ("WNID", "O")])},
        )
        if layout == "devkit archive":
            with tarfile.open(source / "ILSVRC2012_devkit_t12.tar.gz", "w:gz") as archive:
                archive.add(data.parent, data.parent.name)
            shutil.rmtree(data.parent)
    assert "imagenet3-three" in prepare(source, tmp_path / "store", *options)
    prepare(photographs, tmp_path / "sorted", *options)
    assert (
        open_dataset(tmp_path / "store").description
        == open_dataset(tmp_path / "sorted").description
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_class_list_is_read_as_people_save_it(tmp_path, encoding):
    text = 'wnid,name\r\n# fish\r\n"N01443537",goldfish\r\n\r\n n01440764 tench, Tinca tinca \r\n'
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    assert read_class_list(tmp_path / "list.csv") == ["n01440764", "n01443537"]


@pytest.mark.parametrize(
    "listing",
    [
        {"0": ["n01443537", "goldfish"], "1": ["n01440764", "tench #1"]},
        [{"id": "n01443537", "index": 101}, {"id": "n01440764", "index": 100}],
        {"classes": {"n01440764": {"wnid": "n01440764"}, "n01443537": {}}, "year": 2012},
    ],
)
def test_a_class_list_may_be_indented_json(tmp_path, listing):
    (tmp_path / "list.json").write_text(json.dumps(listing, indent=2))
    assert read_class_list(tmp_path / "list.json") == ["n01440764", "n01443537"]


def test_kaggles_imagenet100_is_read_with_its_own_list(prepare, tmp_path):
    classes = all_classes()[:2]
    folders = [f"train.X1/{classes[0]}", f"train.X2/{classes[1]}"]
    for shade, folder in enumerate(folders + [f"val.X/{name}" for name in classes]):
        (tmp_path / "kaggle" / folder).mkdir(parents=True)
        Image.new("L", (224, 224), shade).save(tmp_path / "kaggle" / folder / "0.JPEG")
    (tmp_path / "Labels.json").write_text(json.dumps(dict.fromkeys(classes, "fish"), indent=4))
    printed = prepare(
        tmp_path / "kaggle", tmp_path / "store", "--classes", tmp_path / "Labels.json"
    )
    assert "2 train, 0 validation, 2 test images of 2 classes, at 224×224." in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("n01440764", "line 3: n01440764 is listed twice"),
        ("n00000001", "not an ImageNet-1k class"),
        ("n0148485", "line 3, has no WordNet id"),
    ],
)
def test_a_bad_class_list_names_its_line(tmp_path, line, message):
    (tmp_path / "list.txt").write_text(f"n01440764\nn01443537\n{line}\n")
    with pytest.raises(ValueError, match=message):
        read_class_list(tmp_path / "list.txt")


def test_the_chain_runs_on_photographs_and_two_resumed_ranks_equal_one(
    cli, prepare, photographs, tmp_path
):
    store, names = (
        tmp_path / "store",
        sorted(path.name for path in (photographs / "train").iterdir()),
    )
    (tmp_path / "sixteen.txt").write_text("\n".join(names))
    prepare(photographs, store, "--classes", tmp_path / "sixteen.txt")
    short = ["model.name=small", "train.batch_size=4", "train.micro_batch=2", "train.steps=4"]
    short += ["data.train_images=8", "data.validation_images=1", "train.validate_every=9"]
    whole = train_here(store, tmp_path / "whole", *short, recipe="imagenet100-ncat")
    with pytest.raises(Stopped, match="at step 1"):
        train_here(store, tmp_path / "run", *short, recipe="imagenet100-ncat", stop=StopAfter(0))
    run(
        "train",
        "imagenet100-ncat",
        "--data",
        store,
        "--out",
        tmp_path / "run",
        *TINY,
        *short,
        ranks=2,
    )
    same_files(whole, tmp_path / "run")
    assert read_metrics(whole / "metrics.jsonl")[-1]["step"] == 4
    options = ["--suite=fast", "--images=2", "--chunk-size=1", "--curve-images=0"]
    for shard in ("0/2", "1/2"):
        cli(
            "evaluate",
            whole,
            *options,
            "--ppgd-network=self",
            "--out",
            tmp_path / "e",
            "--shard",
            shard,
        )
    results = json.loads((tmp_path / "e/results.json").read_text())
    assert (results["data"]["name"], results["radii"]["l1"]) == ("imagenet16-sixteen", 255)
