"""Splits follow content, and a model is never scored on the images that it was trained on."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.made_up import WRITERS, random_splits
from pipeline.artifacts.seen import NOT_RECORDED, SEEN_FILE, SeenImages
from pipeline.data import seen as recording
from pipeline.data.contents import make_contents
from pipeline.data.images.digests import image_digests
from pipeline.data.opening import open_dataset
from pipeline.data.preparation import Preparation
from pipeline.data.seen import check_unseen, seen_by
from pipeline.data.splits import ImageSet, Labelled
from pipeline.errors import InputError
from tests.support import train_here

SHORT = ["train.steps=1", "train.batch_size=4", "train.micro_batch=4", "method.group_size=4"]
SHORT += ["data.train_images=null", "data.validation_images=0"]
SPLITS = random_splits(24, 6, (16, 16, 3), 2)


def in_memory(preparation=None, official=False, **splits):
    data = ImageSet("own", ["0", "1"], splits, official=official)
    return make_contents(data, preparation).in_memory()


def record_of(run):
    return SeenImages.read(run / SEEN_FILE)


@given(st.integers(0, 99), st.sets(st.integers(0, 299), min_size=100, max_size=200))
def test_an_images_split_does_not_depend_on_the_other_images(seed, rows):
    every, choices = (
        random_splits(300, 0, (4, 4), 2)["train"],
        Preparation(seed=seed, test_share=0.3),
    )
    whole, part = (
        in_memory(choices, train=every[each]) for each in (slice(None), list(rows)[::-1])
    )
    assert sum(part.description.sizes.values()) == len(rows)
    assert 55 < whole.description.sizes["test"] < 125
    for split in part.splits:
        assert set(part.digests(split)) <= set(whole.digests(split))
    assert part.splits["test"].labels[:4].tolist() == [0, 1, 0, 1]


def test_copies_of_held_out_images_are_named_and_left_out_of_training(prepared, tmp_path):
    WRITERS["folder"](tmp_path / "own", SPLITS)
    original = next((tmp_path / "own/test/0").iterdir())
    Image.open(original).save(tmp_path / "own/train/1/copy.bmp")
    store, printed = prepared("folder", tmp_path / "own")
    assert "copies of held-out images: train/1/copy.bmp" in printed
    assert sum(open_dataset(store).description.sizes.values()) == 30

    kept = open_dataset(prepared("folder", tmp_path / "own", "--keep-copies")[0])
    everything = SeenImages.of([kept.digests("train"), kept.digests("validation")], [], {})
    assert "1 of the 6 test images" in check_unseen(everything, kept)[0]


def test_an_official_set_keeps_its_copies_but_excuses_no_others():
    train = SPLITS["train"]
    official = in_memory(official=True, train=train, validation=SPLITS["test"][:2], test=train[23:])
    assert official.description.sizes["train"] == 24
    assert check_unseen(SeenImages.of([official.digests("train")], [], {}), official) == []
    other = in_memory(official=True, train=train[:12], test=train[12:])
    with pytest.raises(InputError, match="12 of the 12"):
        check_unseen(SeenImages.of([official.digests("train")], [], {}), other)


def test_a_run_and_its_exports_are_refused_on_its_images_at_any_size(cli, prepared, tmp_path):
    WRITERS["folder"](tmp_path / "own", SPLITS)
    store, _ = prepared("folder", tmp_path / "own", "--validation-share=0")
    run = train_here(store, tmp_path / "run", *SHORT)
    assert check_unseen(record_of(run), open_dataset(store)) == []
    leaked, _ = prepared("folder", tmp_path / "own/train", "--test-share=1", "--size=20")
    cli("export", run, "--out", tmp_path / "model.safetensors")
    shutil.rmtree(store)
    for model in (run, tmp_path / "model.safetensors"):
        printed = cli("evaluate", model, "--data", leaked, "--out", tmp_path / "e", status=2)
        assert "trained on 24 of the 24 test images (0/" in printed
    assert not (tmp_path / "e").exists()


@pytest.mark.parametrize("most_extra", [100, 1])
def test_the_record_has_the_images_in_use_the_extra_ones_and_the_first_runs(
    tmp_path, monkeypatch, most_extra
):
    monkeypatch.setattr(recording, "MOST_EXTRA_DIGESTS", most_extra)
    train, test = SPLITS.values()
    WRITERS["arrays"](tmp_path / "a", {"train": train[:8], "val": train[8:10], "test": test})
    WRITERS["arrays"](tmp_path / "b", {"train": train[12:18], "val": train[18:20], "test": test})
    np.savez(tmp_path / "extra.npz", image=test.images[:2], label=test.labels[:2])
    first = train_here(tmp_path / "a", tmp_path / "first", *SHORT, "data.train_images=5")
    more = f"model.weights={first}", f"data.extra={tmp_path}/extra.npz", "data.validation_images=1"
    seen = record_of(train_here(tmp_path / "b", tmp_path / "second", *SHORT, *more))
    trained, validated = (np.isin(image_digests(train.images), each) for each in seen.digests())
    assert (trained.sum(), validated[18:].sum(), trained[18:].sum()) == (11, 1, 0)
    with pytest.raises(InputError, match="trained on 2 of the 6"):
        check_unseen(seen, open_dataset(tmp_path / "b"))
    assert bool(check_unseen(seen, in_memory(test=test[2:]))) == (most_extra == 1)


@pytest.mark.parametrize("size", [[], ["--size=20"]])
def test_a_run_of_format_1_is_judged_by_its_store_or_else_doubted(prepared, tmp_path, size):
    WRITERS["folder"](tmp_path / "own", SPLITS)
    store, _ = prepared("folder", tmp_path / "own", "--validation-share=0", *size)
    run = train_here(store, tmp_path / "run", *SHORT)
    (run / SEEN_FILE).unlink()
    manifest = json.loads((store / "manifest.json").read_text())
    files = {name: value for name, value in manifest["files"].items() if "digests" not in name}
    (store / "manifest.json").write_text(json.dumps(manifest | {"format": 1, "files": files}))

    seen, leaked = seen_by(run, NOT_RECORDED), in_memory(test=SPLITS["train"])
    assert check_unseen(seen, open_dataset(store)) == []
    if not size:
        with pytest.raises(InputError, match="24 of the 24"):
            check_unseen(seen, leaked)
        shutil.rmtree(store)
    assert "cannot be checked" in check_unseen(seen_by(run, NOT_RECORDED), leaked)[0]


def test_a_grey_image_is_known_in_three_channels_too():
    grey = Labelled(SPLITS["test"].images[..., :1], SPLITS["test"].labels)
    seen = SeenImages.of([in_memory(test=grey).digests("test")], [], {})
    with pytest.raises(InputError, match="6 of the 6"):
        check_unseen(seen, in_memory(Preparation(channels=3), test=grey))
