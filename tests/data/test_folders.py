"""People's own images, as they really come."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms

from pipeline.data.loading.crops import Crops
from pipeline.data.loading.order import SampleOrder
from pipeline.data.opening import open_dataset
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.randomness import Randomness
from tests.support import CPU, contents, train_here

CROP = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])


def picture(seed, size=(90, 70)):
    coarse = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def save(image, path, *format, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, *format, **options)


@pytest.fixture
def folder(tmp_path):
    for number in range(12):
        split = "train" if number < 10 else "val"
        save(picture(number), tmp_path / "own" / split / "ab"[number % 2] / f"{number}.jpg")
    return tmp_path / "own"


def prepare(cli, source, *options, status=0):
    out = source.with_name("store")
    return cli("prepare", "folder", "--source", source, "--out", out, *options, status=status)


def held_out_by_name(store):
    names = json.loads((store / "sources.json").read_text())["test"]
    images, _ = open_dataset(store).held_out("test", range(len(names)))
    return {
        name.rpartition("/")[2]: image.numpy() for name, image in zip(names, images, strict=True)
    }


def test_every_kind_of_file_gives_the_picture_that_a_viewer_shows(cli, folder, tmp_path):
    image, place, turned = picture(99), folder / "val/a", Image.Exif()
    grey, turned[0x0112] = image.convert("L"), 6
    clear = image.convert("RGBA")
    clear.putalpha(0)
    expected = {}
    for name, saved, shown, options in [
        ("grey.png", grey, grey, {}),
        ("cmyk.tiff", image.convert("CMYK"), image, {}),
        ("palette.gif", image.quantize(), image.quantize(), {}),
        ("opaque.png", image.convert("RGBA"), image, {}),
        ("clear.png", clear, Image.new("RGB", image.size, "white"), {}),
        ("deep.png", Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), grey, {}),
        ("really-png.JPEG", image, image, {"format": "PNG"}),
        ("turned.PNG", image.rotate(90, expand=True), image, {"exif": turned}),
        ("müller 写真.bmp", image, image, {}),
        ("dot.png", image.resize((1, 1)), image.resize((1, 1)), {}),
        ("deeper/still/large.png", image.resize((1500, 900)), image.resize((1500, 900)), {}),
    ]:
        for split in ("val", "train"):
            save(saved, folder / split / "a" / name, **options)
        expected[name.rpartition("/")[2]] = np.asarray(CROP(shown.convert("RGB")))
    for split in ("val", "train"):
        save(image.resize((30_000, 1)), folder / split / "a/strip.png")
    (place / "link.png").symlink_to(place / "opaque.png")
    (place / "loop").symlink_to(folder)
    for name in (".DS_Store", "._grey.png", "notes.txt"):
        (place / name).write_text("not an image")

    printed = prepare(cli, folder, "--keep-copies", "--validation-share=0")
    assert "notes.txt" in printed
    assert "loop links to a folder" in printed
    found = held_out_by_name(tmp_path / "store")
    assert found.keys() == {*expected, "strip.png", "link.png", "10.jpg", "11.jpg"}
    for name, pixels in (expected | {"link.png": expected["opaque.png"]}).items():
        assert np.array_equal(found[name], pixels), name
    ((images, _),) = SampleOrder(0, 21, 21, 0.08).batches(
        open_dataset(tmp_path / "store"), range(1), slice(None), CPU
    )
    assert images.shape == (21, 224, 224, 3)


@pytest.mark.parametrize("harm", ["empty", "cut", "link", "pipe"])
def test_an_unreadable_file_is_named_and_leaves_no_store_unless_skipped(
    cli, folder, tmp_path, harm
):
    bad = folder / "train/a/bad.jpg"
    if harm == "link":
        bad.symlink_to("gone")
    elif harm == "pipe":
        os.mkfifo(bad)
    else:
        save(picture(0, (300, 300)), bad)
        os.truncate(bad, 2000 if harm == "cut" else 0)
    assert str(bad) in prepare(cli, folder, status=2)
    with pytest.raises(ValueError, match=r"no data|never finished"):
        open_dataset(tmp_path / "store")
    assert str(bad) in prepare(cli, folder, "--skip-unreadable")
    assert sum(open_dataset(tmp_path / "store").description.sizes.values()) == 12


def test_missing_classes_other_data_and_a_full_disk_are_refused(cli, folder, tmp_path, monkeypatch):
    prepare(cli, folder)
    before = contents(tmp_path / "store")
    prepare(cli, folder, "--workers=1")
    save(picture(50), folder / "val/a/10.jpg")
    assert "store of other data" in prepare(cli, folder, status=2)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 1000))
    assert "needs about" in prepare(cli, folder, status=2)
    shutil.rmtree(folder / "val/b")
    assert "no image of 1 class(es): b" in prepare(cli, folder, status=2)
    assert contents(tmp_path / "store") == before


def test_small_images_are_kept_whole_and_get_the_papers_radii(cli, source, tmp_path):
    images, labels = open_dataset(source).held_out("test", range(120))
    for number, (image, label) in enumerate(zip(images.numpy(), labels.tolist(), strict=True)):
        save(Image.fromarray(image), tmp_path / "own" / str(label) / f"{number}.png")
    prepare(cli, tmp_path / "own")
    for name, pixels in held_out_by_name(tmp_path / "store").items():
        assert np.array_equal(pixels, images[int(name[:-4])])
    short = [
        "train.steps=1",
        "train.batch_size=2",
        "data.train_images=2",
        "data.validation_images=0",
    ]
    train_here(tmp_path / "store", tmp_path / "run", *short, recipe="folder-ncat")
    saved, paper = load_recipe(tmp_path / "run/config.yaml"), load_recipe("cifar10-ncat")
    assert (saved.threats, saved.method.noise) == (paper.threats, paper.method.noise)
    assert saved.model.name == "resnet18"


@pytest.mark.parametrize(("height", "width"), [(256, 341), (40, 600), (1, 1)])
def test_crops_have_torchvisions_distribution(height, width):
    torch.manual_seed(0)
    count, image = 1500, torch.empty(1, height, width)
    ours = Crops(Randomness(0), 0.08).boxes(
        np.arange(count), *np.full((count, 2), (height, width)).T
    )
    draw = transforms.RandomResizedCrop.get_params
    top, left, rows, columns = np.array([draw(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in ours]).T
    assert (ours >= 0).all() and (ours <= [height, height, width, width]).all()
    for mine, theirs in zip(ours.T, (top, top + rows, left, left + columns), strict=True):
        assert ks_2samp(mine, theirs, method="asymp").statistic < 0.06


def test_a_crop_is_of_the_right_image_and_place_whichever_rank_loads_it(cli, folder, tmp_path):
    prepare(cli, folder, "--validation-share=0", "--size=224")
    store, order = open_dataset(tmp_path / "store"), SampleOrder(3, 10, 10, 0.08)
    ((whole, labels),) = order.batches(store, range(1, 2), slice(None), CPU)
    ((half, _),) = order.batches(store, range(1, 2), slice(5, 10), CPU)
    assert half.equal(whole[5:])
    crops = Crops(Randomness(3).fork("crops", 1), 0.08)
    boxes, matched = crops.boxes(order.epoch(1)[0], np.full(10, 70), np.full(10, 90)), []
    for image, label, (top, bottom, left, right) in zip(whole.numpy(), labels, boxes, strict=True):
        originals = (picture(number).crop((left, top, right, bottom)) for number in range(10))
        errors = [
            np.abs(np.asarray(each.resize((224, 224)), int) - image).mean() for each in originals
        ]
        assert min(errors) < 6
        assert np.argmin(errors) % 2 == label
        matched.append(np.argmin(errors))
    assert sorted(matched) == list(range(10))
