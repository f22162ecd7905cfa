"""A recipe, resolved once against its data and its ranks. The trainer is built from the result."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from pipeline.artifacts.files import check_folder
from pipeline.artifacts.runs import RUN_FILE, RunFolder, RunRecord
from pipeline.config.components import code_digest
from pipeline.config.recipe import Recipe
from pipeline.config.scaling import fit_to_ranks
from pipeline.data.dataset import Dataset, Split
from pipeline.data.loading.extra import ExtraImages
from pipeline.errors import InputError
from pipeline.methods import METHODS, make_method
from pipeline.models.classifier import Blueprint, Classifier
from pipeline.models.initial import check_trainable, load_initial_weights
from pipeline.recipes.fitting import fit_to_images
from pipeline.threats import check_radii


@dataclass(frozen=True)
class TrainingPlan:
    """What a run trains on, and for how long."""

    requested: Recipe  # fitted to the images
    recipe: Recipe  # the same, unless the batch grew to fit the ranks
    dataset: Dataset
    extra: ExtraImages | None
    train_images: int
    validation_images: int

    @property
    def steps_per_epoch(self) -> int:
        return self.train_images // self.recipe.train.batch_size

    @cached_property
    def cycle_ends(self) -> list[int]:
        """The steps at which the schedule ends, and then each of `train.extra_epochs`."""
        train = self.recipe.train
        extra = [epochs * self.steps_per_epoch for epochs in train.extra_epochs]
        return list(accumulate([train.steps or self.steps_per_epoch * train.epochs, *extra]))

    @property
    def total_steps(self) -> int:
        return self.cycle_ends[-1]

    def record(self, data_path: str = "") -> RunRecord:
        description = self.dataset.description
        return RunRecord(
            requested=self.requested,
            recipe=self.recipe,
            data_path=data_path,
            data_name=description.name,
            data_fingerprint=description.fingerprint,
            extra_fingerprint=self.extra.fingerprint if self.extra else None,
            method_digest=_method_digest(self.recipe),
        )

    def first_model(self, with_weights: bool = True) -> Classifier:
        """A run that resumes has no use for the weights that it started from, which may be gone."""
        description = self.dataset.description
        blueprint = Blueprint(
            model=self.recipe.model,
            classes=len(description.classes),
            image_shape=description.image_shape,
        )
        model = Classifier(blueprint, self.recipe.seed)
        check_trainable(model)
        if with_weights:
            load_initial_weights(model)
        return model

    def remarks(self) -> list[str]:
        """Warnings about a run that can go ahead."""
        asked, train = self.requested.train, self.recipe.train
        remarks = make_method(self.recipe.method).remarks(self.recipe)
        if train.batch_size != asked.batch_size:
            remarks.append(
                f"The batch is {train.batch_size}, not {asked.batch_size}, so that each rank had "
                "the same number of micro-batches when the run began. The learning rate follows "
                f"the square root of the growth: {train.learning_rate:.4g}, not "
                f"{asked.learning_rate:g}."
            )
        return remarks


def plan_training(
    requested: Recipe, dataset: Dataset, ranks: int = 1, run: RunFolder | None = None
) -> TrainingPlan:
    """Check that the recipe can run on this data and these ranks, in `run`. Nothing is written."""
    description = dataset.description
    if run:
        check_folder(run.path, RUN_FILE, "a run")
    if not description.sizes["train"]:
        raise InputError("This store is for evaluation alone. Prepare one without --splits.")
    requested = fit_to_images(requested, description.image_shape)
    check_radii(requested.radii, description.image_shape)
    data = requested.data
    extra = ExtraImages(Path(data.extra), description) if data.extra else None
    if run and run.exists():
        fingerprints = description.fingerprint, extra.fingerprint if extra else None
        recipe = run.recipe_to_resume(requested, fingerprints, ranks)
        _check_same_method(run, recipe)
    else:
        recipe = fit_to_ranks(requested, ranks)
    plan = TrainingPlan(
        requested,
        recipe,
        dataset,
        extra,
        train_images=_count(dataset, "train", data.train_images),
        validation_images=_count(dataset, "validation", data.validation_images),
    )
    if recipe.method.settings.get("choice") == "weighted" and not plan.validation_images:
        raise InputError(
            "method.choice=weighted follows the validation loss. Use some validation images."
        )
    if not plan.steps_per_epoch:
        raise InputError(
            f"{plan.train_images} training images do not fill one batch of "
            f"{recipe.train.batch_size}. Use more images, a smaller train.batch_size, "
            "or fewer ranks."
        )
    return plan


def _method_digest(recipe: Recipe) -> str | None:
    name = recipe.method.name
    return None if name in METHODS.built_in else code_digest(METHODS.find(name))


def _check_same_method(run: RunFolder, recipe: Recipe) -> None:
    """One run must not mix two versions of a user's method, unless the user says so."""
    saved = run.record()
    has_changed = saved.saved_step > 0 and saved.method_digest != _method_digest(recipe)
    if has_changed and recipe.train.on_code_change == "stop":
        raise InputError(
            f"The code in the file of {recipe.method.name} has changed since {run.path} was "
            "trained with it. Start anew with another --out, or keep the steps that the old code "
            "took, with train.on_code_change=continue."
        )


def _count(dataset: Dataset, split: Split, wanted: int | None) -> int:
    available = dataset.description.sizes[split]
    if wanted is not None and wanted > available:
        raise InputError(
            f"data.{split}_images={wanted}, but the {split} split has {available} images. "
            "Ask for fewer, or set it to null for all."
        )
    return available if wanted is None else wanted
