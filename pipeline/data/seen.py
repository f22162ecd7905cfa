"""A run records which images it has seen, and an evaluation refuses to score it on them."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from pipeline.artifacts.runs import RunFolder
from pipeline.artifacts.seen import NOT_RECORDED, SEEN_FILE, SeenImages
from pipeline.config.recipe import DataSettings
from pipeline.data.dataset import Dataset
from pipeline.data.loading.extra import ExtraImages
from pipeline.data.names import some
from pipeline.data.opening import read_dataset
from pipeline.data.splits import SPLITS
from pipeline.data.store.reading import Store
from pipeline.errors import InputError

log = logging.getLogger(__name__)

# The record travels in the header of a weights file, which holds at most 100 MB.
MOST_EXTRA_DIGESTS = 5_000_000


def record_seen(
    run: RunFolder, dataset: Dataset, extra: ExtraImages | None, before: SeenImages | None
) -> None:
    """Write the record of a saved run. `before` is that of the weights that it starts from."""
    seen = _work_out(dataset, run.record().recipe.data, extra, before)
    seen.write(run.path / SEEN_FILE)
    try:
        check_unseen(seen, dataset)
    except InputError as error:
        log.warning(f"`evaluate` will refuse this run on its own data. {error}")


def seen_by(
    origin: Path, recorded: SeenImages | None, near: Dataset | None = None
) -> SeenImages | None:
    """The record of the weights at `origin`, whose header holds `recorded`.

    A run of format 1 recorded nothing, so its record is worked out from its data, if that is still
    where it was, or is the data set `near`.
    """
    run = RunFolder(origin if origin.is_dir() else origin.parent.parent)
    if recorded != NOT_RECORDED or not run.exists():
        return recorded
    if (run.path / SEEN_FILE).is_file():
        return SeenImages.read(run.path / SEEN_FILE)
    record = run.record()
    settings, start = record.recipe.data, Path(record.recipe.model.weights or origin)
    with suppress(InputError):
        if near is None or near.description.fingerprint != record.data_fingerprint:
            near = read_dataset(Path(record.data_path))
        if near.description.fingerprint == record.data_fingerprint:
            extra = ExtraImages(Path(settings.extra), near.description) if settings.extra else None
            is_fine_tuned = start.resolve() != origin.resolve() and RunFolder(start).exists()
            before = seen_by(start, NOT_RECORDED, near) if is_fine_tuned else None
            return _work_out(near, settings, extra, before)
    return SeenImages(data_sets={record.data_fingerprint: False})


def check_unseen(seen: SeenImages | None, dataset: Dataset) -> list[str]:
    """Refuse a test split that holds training images of the model. Returns any lesser doubts."""
    if seen is None:
        return []
    description, test = dataset.description, dataset.digests("test")
    doubts, others = [], dict(seen.data_sets)
    others.pop(description.fingerprint, None)
    if not description.official and others and (test is None or not all(others.values())):
        doubts.append(
            "It cannot be checked whether the model was trained on some of these test images, "
            "because the model or the store lacks a full record of its images. Data that is "
            "prepared anew has one, and so do the models that are trained on it."
        )
    if test is None:
        return doubts
    trained, validated = (np.isin(test, digests) for digests in seen.digests())
    if (description.official or description.kept_copies) and (trained | validated).any():
        # The set was published with these copies, and everyone's figures include them.
        own = [dataset.digests(split) for split in SPLITS[:2]]
        published = np.isin(test, np.concatenate([part for part in own if part is not None]))
        if description.kept_copies and (count := (trained & published).sum()):
            doubts.append(
                f"The model was trained on {count:,} of the {len(test):,} test images, because "
                "the data was prepared with --keep-copies."
            )
        trained, validated = trained & ~published, validated & ~published
    files = dataset.test_files() if isinstance(dataset, Store) and trained.any() else []
    return doubts + _judge(trained, validated, files)


def _judge(trained: np.ndarray, validated: np.ndarray, files: list[str]) -> list[str]:
    """The masks say which of the test images were trained on, and which were validated on."""
    if trained.any():
        names = [files[row] if files else f"image {row}" for row in np.flatnonzero(trained)]
        raise InputError(
            f"The model was trained on {len(names):,} of the {len(trained):,} test images "
            f"({some(names, 5)}), so its accuracy would be overstated. Score it on images that it "
            "has not seen, or train it again without these."
        )
    if validated.any():
        return [
            f"{validated.sum():,} of the {len(validated):,} test images were the model's "
            "validation images, by which its best weights were chosen."
        ]
    return []


def _work_out(
    dataset: Dataset, settings: DataSettings, extra: ExtraImages | None, before: SeenImages | None
) -> SeenImages:
    before = before or SeenImages(data_sets={})
    trained, validated = ([digests] for digests in before.digests())
    description = dataset.description
    train, validation, test = map(dataset.digests, SPLITS)
    is_whole = train is not None and before.data_sets.get(description.fingerprint, True)
    if train is not None and validation is not None and test is not None:
        own = train[: settings.train_images], validation[: settings.validation_images]
        # An official set's few test images that are also training images count as unseen.
        for parts, digests in zip((trained, validated), own, strict=True):
            parts.append(digests[~np.isin(digests, test)] if description.official else digests)
    if extra:
        digests = extra.digests()
        if len(digests) > MOST_EXTRA_DIGESTS:
            digests, is_whole = digests[np.isin(digests, test if test is not None else [])], False
        trained.append(digests)
    return SeenImages.of(trained, validated, before.data_sets | {description.fingerprint: is_whole})
