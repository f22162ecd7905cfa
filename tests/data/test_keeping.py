"""`prepare` keeps channels, depth, size and the order of classes, and does not guess at layouts."""

import json

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

from benchmarks.made_up import WRITERS, random_splits
from pipeline.data.loading.order import SampleOrder
from pipeline.data.opening import open_dataset
from tests.support import CPU


def noise(seed, shape=(8, 8, 3), top=255):
    return np.random.default_rng(seed).integers(top + 1, size=shape).astype(np.min_scalar_type(top))


def write(root, folders, make=noise, each=2):
    """Returns the images by their paths."""
    names = [f"{folder}/{number}.png" for folder in folders for number in range(each)]
    images = {name: make(seed) for seed, name in enumerate(names)}
    for name, image in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name)
    return images


def held_out(store):
    """The test images and their labels, by the files that they came from."""
    names = json.loads((store / "sources.json").read_text())["test"]
    images, labels = open_dataset(store).held_out("test", range(len(names)))
    return dict(zip(names, images.numpy(), strict=True)), dict(
        zip(names, labels.tolist(), strict=True)
    )


USUAL = ["train/a", "train/b", "test/a", "test/b"]


@pytest.mark.parametrize("pattern", ["{}", "class_{}", "{} items"])
def test_numbered_classes_are_in_numeric_order(prepared, tmp_path, pattern):
    classes = [pattern.format(number) for number in range(12)]
    write(tmp_path / "own", [f"{split}/{name}" for split in ("train", "test") for name in classes])
    store, _ = prepared("folder", tmp_path / "own")
    assert open_dataset(store).description.classes == classes
    assert held_out(store)[1][f"test/{classes[10]}/0.png"] == 10
    store, _ = prepared("folder", tmp_path / "own", "--alphabetical")
    assert open_dataset(store).description.classes == ImageFolder(tmp_path / "own/test").classes


@pytest.mark.parametrize(
    "folders",
    [
        ["train.X1/a", "train.X2/b", "val.X/a", "val.X/b"],
        [
            "seg_train/seg_train/a",
            "seg_train/seg_train/b",
            "seg_test/seg_test/a",
            "seg_test/seg_test/b",
        ],
        ["set/Training Data/a", "set/Training Data/b", "set/testset/a", "set/testset/b"],
    ],
)
def test_splits_are_found_under_the_names_that_people_give_them(prepared, tmp_path, folders):
    images = write(tmp_path / "own", folders)
    store, _ = prepared("folder", tmp_path / "own")
    assert open_dataset(store).description.classes == ["a", "b"]
    assert sorted(held_out(store)[0]) == list(images)[4:]


def test_classes_may_be_named_like_splits(prepared, tmp_path):
    write(tmp_path / "own", ["car", "test tube", "train", "van", "yacht"], each=5)
    assert "5 classes" in prepared("folder", tmp_path / "own")[1]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cat/train", "cat/test", "dog/train", "dog/test"], "--nested"),
        (["north/cat", "north/dog", "south/cat", "south/dog"], "--nested"),
        (["part1/a", "part1/b", "part2/c", "part2/d"], "--nested"),
        (["train", "test"], "0 class folder(s)"),
        ([*USUAL[:2], "test_a/a", "test_b/a"], "several folders for one split"),
    ],
)
def test_a_layout_whose_meaning_is_unclear_is_refused(prepared, tmp_path, folders, message):
    write(tmp_path / "own", folders)
    assert message in prepared("folder", tmp_path / "own", status=2)[1]
    if message == "--nested":
        assert "2 classes" in prepared("folder", tmp_path / "own", message)[1]


def test_greyscale_stays_one_channel_until_a_file_has_colour(prepared, tmp_path):
    images = write(tmp_path / "own", USUAL, lambda seed: noise(seed, (8, 8)))
    Image.fromarray(images["test/a/0.png"]).convert("RGB").save(tmp_path / "own/test/a/0.png")
    for name, pixels in held_out(prepared("folder", tmp_path / "own")[0])[0].items():
        assert np.array_equal(pixels, images[name][..., None])
    Image.fromarray(noise(99)).save(tmp_path / "own/train/a/0.png")
    store, printed = prepared("folder", tmp_path / "own")
    assert "--channels 1" in printed
    assert open_dataset(store).description.image_shape == (3, 8, 8)
    assert "greyscale" in prepared("folder", tmp_path / "own", "--channels=1")[1]


def test_grey_photographs_are_loaded_with_one_channel(prepared, tmp_path):
    write(tmp_path / "own", USUAL, lambda seed: np.full((20 + seed, 30), 20 * seed, np.uint8))
    store = open_dataset(
        prepared("folder", tmp_path / "own", "--size=16", "--validation-share=0")[0]
    )
    ((images, _),) = SampleOrder(0, 4, 4).batches(store, range(1), slice(None), CPU)
    assert images.shape == (4, 16, 16, 1)
    assert (images / 20).round().unique().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_deep_images_need_their_range_unless_they_use_all_of_it(prepared, tmp_path, bits):
    white = 2**bits - 1
    images = write(tmp_path / "own", USUAL, lambda seed: noise(seed, (8, 8), white))
    assert "--pixel-range" in prepared("folder", tmp_path / "own", status=2)[1]
    assert (
        "not within 0 to 500"
        in prepared("folder", tmp_path / "own", "--pixel-range=500", status=2)[1]
    )
    store, _ = prepared("folder", tmp_path / "own", f"--pixel-range={white}")
    for name, pixels in held_out(store)[0].items():
        assert np.abs(pixels[..., 0] - images[name] / white * 255).max() < 0.501


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_twelve_bits_in_sixteen_bit_colour_are_read_in_full(prepared, tmp_path, suffix):
    cv2 = pytest.importorskip("cv2")
    images = {f"{folder}/0.{suffix}": noise(seed, top=4095) for seed, folder in enumerate(USUAL)}
    for name, image in images.items():
        (tmp_path / "own" / name).parent.mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "own" / name), image[..., ::-1])
    assert "--pixel-range" in prepared("folder", tmp_path / "own", status=2)[1]
    store, _ = prepared("folder", tmp_path / "own", "--pixel-range=0,4095")
    for name, pixels in held_out(store)[0].items():
        assert np.abs(pixels - images[name] / 4095 * 255).max() < 0.501


@pytest.mark.parametrize(
    ("shape", "options", "stray"),
    [
        ((224, 224, 3), [], False),
        ((224, 224, 3), ["--size=224"], False),
        ((150, 200, 3), [], False),
        ((224, 224, 3), [], True),
        ((32, 32, 3), [], True),
    ],
)
def test_images_of_one_size_keep_their_pixels(prepared, tmp_path, shape, options, stray):
    images = write(tmp_path / "own", USUAL, lambda seed: noise(seed, shape))
    if stray:
        Image.fromarray(noise(99, (40, 50, 3))).save(tmp_path / "own/train/a/stray.png")
    store, _ = prepared("folder", tmp_path / "own", *options)
    assert open_dataset(store).description.photographs == stray
    for name, pixels in held_out(store)[0].items():
        assert np.array_equal(pixels, images[name])


def test_classes_that_a_held_out_split_lacks_are_counted(prepared, tmp_path):
    WRITERS["arrays"](tmp_path / "own", random_splits(10_000, 500, (4, 4), 500))
    store, printed = prepared("arrays", tmp_path / "own")
    held = len(set(np.load(store / "validation-labels.npy")))
    assert f"validation split holds only {held} of the 500 classes" in printed
