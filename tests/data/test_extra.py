import numpy as np
import psutil
import pytest

from pipeline.data.opening import open_dataset
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.world import World
from pipeline.training.loader import TrainingLoader
from tests.support import TINY, words

PLAIN = ["data.crop_padding=0", "data.flip=false", "data.extra_share=0.25"]


def flat_images(count):
    """Each image is one grey, ten times its label plus five."""
    labels = np.arange(count) % 10
    images = np.broadcast_to(
        (labels * 10 + 5).astype(np.uint8)[:, None, None, None], (count, 32, 32, 3)
    )
    return {"image": images, "label": labels}


def first_step(source, extra, world):
    recipe = load_recipe("cifar10-small", [*TINY, *PLAIN, f"data.extra={extra}"])
    ((_, slots),) = TrainingLoader(open_dataset(source), recipe, world).steps(range(1))
    return slots


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_slot_has_its_share_whichever_rank_has_it_and_nothing_is_copied(
    source, tmp_path, save
):
    save(tmp_path / "extra.npz", **flat_images(40_000))
    process = psutil.Process()
    recipe = load_recipe("cifar10-small", [*TINY, f"data.extra={tmp_path / 'extra.npz'}"])
    dataset, before = open_dataset(source), process.memory_info().rss
    feed = TrainingLoader(dataset, recipe, World())
    assert process.memory_info().rss - before < 40_000 * 3072 / 4
    assert feed.extra.fingerprint

    slots = first_step(source, tmp_path / "extra.npz", World())
    for batch in slots.values():
        is_flat = batch.images.flatten(1).std(1) < 1e-6
        assert is_flat.sum() == 4
        greys = (batch.images[is_flat, 0, 0, 0] * 255).round()
        assert greys.equal(batch.labels[is_flat] * 10.0 + 5)
    assert first_step(source, tmp_path / "extra.npz", World(1, 2))[1].images.equal(slots[1].images)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": None}, "no `label` array"),
        ({"image": np.zeros((20, 3, 32, 32), np.uint8)}, "(count, 32, 32, 3)"),
        ({"image": np.zeros((20, 32, 32, 3))}, "should be uint8"),
        ({"image": np.array([{}] * 20)}, "plain arrays"),
        ({"label": np.arange(20)}, "outside 0 to 9"),
        ({"label": np.zeros(19, int)}, "for each of its 20"),
    ],
)
def test_a_bad_file_is_named_before_anything_is_written(cli, source, tmp_path, change, message):
    arrays = {
        name: array for name, array in (flat_images(20) | change).items() if array is not None
    }
    np.savez(tmp_path / "extra.npz", **arrays)
    assert message in cli(
        *words(source, tmp_path / "run", f"data.extra={tmp_path}/extra.npz"), status=2
    )
    assert not (tmp_path / "run").exists()


def test_a_run_does_not_resume_with_other_extra_images(cli, source, tmp_path):
    short = ["train.steps=1", "data.validation_images=0", f"data.extra={tmp_path}/extra.npz"]
    for count, status in ((20, 0), (30, 2)):
        np.savez(tmp_path / "extra.npz", **flat_images(count))
        printed = cli(*words(source, tmp_path / "run", *short), status=status)
    assert "other extra images" in printed
