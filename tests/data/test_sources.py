"""The field's data sets in their own layouts, against the libraries that usually read them."""

import gzip
import hashlib
import http.server
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.made_up import WRITERS, encoded, random_splits
from benchmarks.readers import read_split
from pipeline.data.loading.order import SampleOrder
from pipeline.data.opening import open_dataset
from pipeline.data.sources.mnist import FashionMnist, Mnist
from pipeline.data.splits import Labelled
from pipeline.recipes.loading import load_recipe
from pipeline.training.plan import plan_training
from tests.support import CPU, run

SHAPES = {"mnist": (28, 28), "tiny-imagenet": (64, 64, 3)}


def write(kind, root, train=60):
    splits = random_splits(train, 20, SHAPES.get(kind, (32, 32, 3)), 10)
    WRITERS[kind](root, splits)
    return splits


def pairs(images_and_labels):
    return [(np.asarray(image).tobytes(), int(label)) for image, label in images_and_labels]


def pairs_of(dataset, split):
    return pairs(zip(dataset.splits[split].images, dataset.splits[split].labels, strict=True))


def held_out(path):
    dataset = open_dataset(path)
    images, labels = dataset.held_out("test", range(dataset.description.sizes["test"]))
    return images.numpy(), labels.tolist()


@pytest.mark.parametrize("kind", ["cifar100", "svhn", "mnist", "tiny-imagenet", "arrays", "hf"])
def test_a_source_gives_what_its_usual_reader_gives_with_or_without_a_store(
    prepared, tmp_path, kind
):
    write(kind, tmp_path / "files")
    direct, store = open_dataset(tmp_path / "files"), prepared(kind, tmp_path / "files")[0]
    assert open_dataset(store).description == direct.description
    assert pairs(zip(*held_out(store), strict=True)) == pairs(
        read_split(kind, tmp_path / "files", "test")
    )
    train, validation = pairs_of(direct, "train"), pairs_of(direct, "validation")
    theirs = pairs(read_split(kind, tmp_path / "files", "train"))
    assert sorted(train + validation) == sorted(theirs)
    if kind != "tiny-imagenet":  # Its training images lie in class folders, and have no order.
        assert train == [pair for pair in theirs if pair not in validation]
    for split in direct.splits:
        assert np.array_equal(open_dataset(store).digests(split), direct.digests(split))


@pytest.mark.parametrize("kind", ["cifar100", "svhn", "mnist", "tiny-imagenet"])
def test_an_archive_is_read_in_place_and_the_recipe_suits_the_data(tmp_path, kind):
    write(kind, tmp_path / "files", train=200)
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "files")
    dataset = open_dataset(Path(archive))
    assert dataset.description == open_dataset(tmp_path / "files").description
    recipe = load_recipe(f"{kind}-ncat", ["data.validation_images=0"])
    assert recipe.radii == dataset.description.radii
    assert recipe.data.flip == (kind not in ("svhn", "mnist"))
    assert plan_training(recipe, dataset).first_model()


@pytest.mark.parametrize("harm", ["cut", "page"])
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("cifar100", "cifar-100-python/test"),
        ("svhn", "test_32x32.mat"),
        ("mnist", "MNIST/raw/t10k-images-idx3-ubyte"),
        ("tiny-imagenet", "val/images/val_3.JPEG"),
        ("arrays", "test_images.npy"),
        ("hf", "data/test-00000-of-00001.parquet"),
    ],
)
def test_a_damaged_file_is_named_and_leaves_no_store(prepared, tmp_path, kind, name, harm):
    write(kind, tmp_path / "files", train=10)
    file = tmp_path / "files" / name
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2] if harm == "cut" else b"<!DOCTYPE html>404")
    out, printed = prepared(kind, tmp_path / "files", status=2)
    assert file.name in printed
    assert not out.exists()


def test_the_real_mnist_is_torchvisions_and_is_downloaded_once(
    cli, prepared, outside_data, serve, tmp_path, monkeypatch
):
    shutil.unpack_archive(outside_data / "mnist.tar.xz", tmp_path / "MNIST")
    raw = (tmp_path / "MNIST/mnist").rename(tmp_path / "MNIST/raw")
    dataset = open_dataset(tmp_path)
    assert (dataset.description.name, dataset.description.image_shape) == ("mnist", (1, 28, 28))
    assert pairs_of(dataset, "test") == pairs(read_split("mnist", tmp_path, "test"))
    ours = pairs_of(dataset, "train") + pairs_of(dataset, "validation")
    assert ours == pairs(read_split("mnist", tmp_path, "train"))
    assert "holds MNIST" in prepared("fashion-mnist", raw, status=2)[1]

    (tmp_path / "host").mkdir()
    packed = {f"{file.name}.gz": gzip.compress(file.read_bytes(), 0) for file in raw.iterdir()}
    for name, content in packed.items():
        (tmp_path / "host" / name).write_bytes(content)
    sums = {name: hashlib.md5(content).hexdigest() for name, content in packed.items()}
    monkeypatch.setattr(Mnist, "downloads", sums)
    monkeypatch.setattr(Mnist, "mirrors", [serve(tmp_path / "host")])
    for _ in range(2):
        assert "holds mnist: 58,800" in cli("prepare", "mnist", "--out", tmp_path / "store")
        shutil.rmtree(tmp_path / "host", ignore_errors=True)

    np.memmap(raw / "train-images-idx3-ubyte")[5000] ^= 1
    assert "official checksum" in prepared("mnist", raw, status=2)[1]


def test_fashion_mnist_is_told_from_mnist_by_its_labels(prepared, tmp_path, monkeypatch):
    write("mnist", tmp_path)
    labels = (tmp_path / "MNIST/raw").glob("*labels*")
    sums = {file.name: hashlib.sha1(file.read_bytes()).hexdigest() for file in labels}
    monkeypatch.setattr(FashionMnist, "checksums", sums)
    about = open_dataset(tmp_path / "MNIST").description
    assert (about.name, about.classes[1], about.radii) == ("fashion-mnist", "Trouser", None)
    assert "prepare fashion-mnist" in prepared("mnist", tmp_path, status=2)[1]


@pytest.mark.parametrize(
    ("names", "images", "labels"),
    [
        ("{split}_images {split}_labels", lambda x: x, lambda y: y[:, None].astype(np.uint8)),
        ("x_{split} y_{split}", lambda x: x.transpose(0, 3, 1, 2), lambda y: np.eye(3)[y]),
        ("{split}X {split}Y", lambda x: x / 255, lambda y: y.astype(float)),
        (
            "{split}-data {split}-targets",
            lambda x: x.astype(int),
            lambda y: np.array(["2", "9", "10"])[y],
        ),
    ],
)
def test_arrays_are_read_as_people_save_them(tmp_path, names, images, labels):
    splits, arrays = random_splits(30, 9, (6, 8, 3), 3), {}
    for split, part in zip(["train", "val"], splits.values(), strict=True):
        keys = names.format(split=split).split()
        arrays |= dict(zip(keys, [images(part.images), labels(part.labels)], strict=True))
    np.savez_compressed(tmp_path / "own.npz", **arrays)
    found, classes = held_out(tmp_path / "own.npz")
    assert np.array_equal(found, splits["test"].images)
    assert classes == splits["test"].labels.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_images": np.zeros((4, 8, 8, 8), np.uint8)}, "1 or 3 channels"),
        ({"train_images": np.full((4, 8, 8), 4095, np.uint16)}, "--pixel-range"),
        ({"train_images": np.linspace(-2, 2, 256).reshape(4, 8, 8)}, "--pixel-range"),
        ({"train_labels": np.ones((4, 14), np.uint8)}, "exactly one class"),
        ({"train_labels": np.array([0, 1, -1, 1])}, "from -1 to 1"),
        ({"train_labels": np.arange(3)}, "one whole number for each"),
        ({"test_images": np.zeros((4, 8, 8), np.uint8)}, "one of labels for each split"),
    ],
)
def test_arrays_whose_meaning_is_unclear_are_refused(prepared, tmp_path, change, message):
    usual = {"train_images": np.zeros((4, 8, 8), np.uint8), "train_labels": np.arange(4)}
    np.savez(tmp_path / "own.npz", **usual | change)
    assert message in prepared("arrays", tmp_path / "own.npz", status=2)[1]


def test_an_array_of_objects_cannot_run_code(prepared, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "own.npz", images=np.array([Payload()]), labels=[0])
    assert "could run code" in prepared("arrays", tmp_path / "own.npz", status=2)[1]
    assert not (tmp_path / "ran").exists()


def test_ffcv_delivers_one_channel_arrays_across_its_pages(prepared, tmp_path):
    WRITERS["arrays"](tmp_path / "files", random_splits(40, 4, (500, 500), 2))
    store = open_dataset(prepared("arrays", tmp_path / "files", "--validation-share=0")[0])
    ((images, labels),) = SampleOrder(0, 40, 40).batches(store, range(1), slice(None), CPU)
    rows = SampleOrder(0, 40, 40).epoch(0)[0]
    assert np.array_equal(images[..., 0], np.load(tmp_path / "files/train_images.npy")[rows])
    assert labels.equal(torch.from_numpy(np.load(tmp_path / "files/train_labels.npy")[rows]))


def test_parquet_by_datasets_with_subsets_two_labels_and_an_unlabelled_test(prepared, tmp_path):
    datasets = pytest.importorskip("datasets")
    splits = random_splits(20, 6, (8, 8), 3)
    splits = {"train": splits["train"], "valid": splits["test"]}
    splits["test"] = Labelled(splits["valid"].images, np.full(6, -1))
    label = datasets.ClassLabel(names=["z", "y", "x"])
    features = datasets.Features(img=datasets.Image(), fine_label=label, coarse_label=label)
    for split, part in splits.items():
        columns = {"img": [{"bytes": encoded(image), "path": None} for image in part.images]}
        columns |= {"fine_label": part.labels, "coarse_label": part.labels // 2}
        for subset in ("full", "cropped"):
            file = tmp_path / "set" / subset / f"{split}-00000-of-00001.parquet"
            file.parent.mkdir(parents=True, exist_ok=True)
            datasets.Dataset.from_dict(columns, features).to_parquet(file)
    assert "--subset one of: cropped; full" in prepared("hf", tmp_path / "set", status=2)[1]
    store, _ = prepared("hf", tmp_path / "set", "--subset=full")
    assert open_dataset(store).description.classes == ["z", "y", "x"]
    assert np.array_equal(held_out(store)[0][..., 0], splits["valid"].images)
    assert held_out(store)[1] == splits["valid"].labels.tolist()
    store, _ = prepared("hf", tmp_path / "set/full", "--label-column=coarse_label")
    assert held_out(store)[1] == (splits["valid"].labels // 2).tolist()
    file.with_name("train-00000-of-00001.parquet").rename(
        file.with_name("train-00000-of-00002.parquet")
    )
    assert "1 of the 2 files" in prepared("hf", file.parent, status=2)[1]


class Hub(http.server.SimpleHTTPRequestHandler):
    """The two requests of the Hub's client: a repository's files, and one file."""

    def do_GET(self):
        if "/tree/" not in self.path:
            return super().do_GET()
        names = [f"data/{file.name}" for file in Path(self.directory, "data").iterdir()]
        body = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def translate_path(self, path):
        return super().translate_path(path.partition("/resolve/main")[2])

    def end_headers(self):
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        super().end_headers()


def test_cifar100_is_downloaded_from_a_hub(serve, tmp_path):
    import pyarrow as pa
    from pyarrow import parquet

    splits = write("cifar100", tmp_path / "files")
    (tmp_path / "hub/data").mkdir(parents=True)
    for split, part in splits.items():
        columns = {"img": [{"bytes": encoded(image)} for image in part.images]}
        columns |= {"fine_label": part.labels, "coarse_label": part.labels // 5}
        parquet.write_table(
            pa.table(columns), tmp_path / f"hub/data/{split}-00000-of-00001.parquet"
        )
    hub = {"HF_ENDPOINT": serve(tmp_path / "hub", Hub)[:-1], "HF_HOME": str(tmp_path / "cache")}
    # With no mirrors, a failure cannot send the test to a real host.
    script = tmp_path / "local.py"
    script.write_text(
        "from pipeline.data.sources.cifar import Cifar100\nclass Local(Cifar100):\n    mirrors = ()"
    )
    run("prepare", f"{script}:Local", "--out", tmp_path / "store", env=hub)
    assert (
        open_dataset(tmp_path / "store").description == open_dataset(tmp_path / "files").description
    )


OWN_SOURCE = """
import numpy as np
from pipeline import ImageSet, Labelled, Source

class Stripes(Source):
    class Settings(Source.Settings):
        side: int = 8

    def read(self, path):
        side = self.settings.side
        images = np.fromfile(path, np.uint8).reshape(-1, side, side)
        labels = np.arange(len(images)) % 2
        return ImageSet("stripes", ["even", "odd"], {"train": Labelled(images, labels)})
"""


def test_a_users_own_source_gets_its_settings_and_splits(prepared, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_SOURCE)
    (tmp_path / "raw").write_bytes(np.random.default_rng(0).bytes(100 * 36))
    name = f"{tmp_path}/mine.py:Stripes"
    assert "Did you mean side" in prepared(name, tmp_path / "raw", "sides=6", status=2)[1]
    assert "failed at line 11" in prepared(name, tmp_path / "raw", status=2)[1]
    store, _ = prepared(name, tmp_path / "raw", "side=6", "--test-share=0.5")
    (tmp_path / "mine.py").unlink()
    about = open_dataset(store).description
    assert (about.image_shape, sum(about.sizes.values())) == ((1, 6, 6), 100)
    assert 35 < about.sizes["test"] < 65
