import numpy as np
import psutil
import pytest

from pipeline.data.opening import open_dataset
from pipeline.recipes.loading import load_recipe
from pipeline.runtime.world import World
from pipeline.training.loader import TrainingLoader
from pipeline.training.plan import plan_training
from tests.support import TINY, words


def flat_images(count):
    """Each image is one grey, ten times its label plus five."""
    labels = np.arange(count) % 10
    images = np.broadcast_to(
        (labels * 10 + 5).astype(np.uint8)[:, None, None, None], (count, 32, 32, 3)
    )
    return {"image": images, "label": labels}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_micro_batch_has_its_proportion_on_any_rank_and_nothing_is_copied(
    source, tmp_path, save
):
    save(tmp_path / "extra.npz", **flat_images(40_000))
    extra = [f"data.extra={tmp_path / 'extra.npz'}", "data.extra_share=0.25"]
    recipe, process = load_recipe("cifar10-small", [*TINY, *extra]), psutil.Process()
    dataset, before = open_dataset(source), process.memory_info().rss
    plan = plan_training(recipe, dataset)
    assert process.memory_info().rss - before < 40_000 * 3072 / 4

    pixels, labels = TrainingLoader(plan, World()).first_batch()
    is_flat = (pixels == pixels[:, :1, :1, :1]).flatten(1).all(1)
    assert is_flat.view(2, 16).sum(1).tolist() == [4, 4]
    assert pixels[is_flat, 0, 0, 0].long().equal(labels[is_flat] * 10 + 5)
    assert TrainingLoader(plan, World(1, 2)).first_batch()[0].equal(pixels[16:])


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
