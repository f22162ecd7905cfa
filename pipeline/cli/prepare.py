from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline.cli.app import path_option
from pipeline.config.documents import check, parse_override
from pipeline.errors import InputError

_NOT_SETTINGS = {"dataset", "settings", "out", "source"}


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help, show_default=False)


Text = str | None


def prepare(
    context: typer.Context,
    dataset: Annotated[
        str,
        typer.Argument(
            help="cifar10, cifar100, svhn, mnist, fashion-mnist, tiny-imagenet, imagenet100, "
            "folder, arrays, hf, or a source of your own, as FILE.py:Name."
        ),
    ],
    out: Annotated[Path, path_option("DATA", "The folder for the store.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="The settings of a source of your own."),
    ] = None,
    source: Annotated[
        Path | None,
        path_option("PATH", "The files, or a name on the Hub. Default: download a standard set."),
    ] = None,
    validation_share: Annotated[
        Text, _option("N", "The proportion of training images to validate on. Default: 0.02.")
    ] = None,
    test_share: Annotated[
        Text, _option("N", "The proportion to test on, if there is no test split. Default: 0.1.")
    ] = None,
    seed: Annotated[Text, _option("N", "The seed for those splits. Default: 0.")] = None,
    keep_copies: Annotated[
        bool, _flag("--keep-copies", "Keep training images that are also test images.")
    ] = False,
    channels: Annotated[Text, _option("1|3", "Default: as many as the images have.")] = None,
    pixel_range: Annotated[
        Text, _option("[BLACK,]WHITE", "The range of 16-bit or float pixels, as 4095 for 12 bits.")
    ] = None,
    size: Annotated[
        Text, _option("N", "The side of a crop. Default: the images' own, or 224 if they differ.")
    ] = None,
    stored_size: Annotated[
        Text, _option("N", "The shorter side of training JPEGs. Default: 8/7 of a crop's.")
    ] = None,
    skip_unreadable: Annotated[
        bool, _flag("--skip-unreadable", "Name files that cannot be read, and go on without them.")
    ] = False,
    workers: Annotated[
        Text, _option("N", "Threads that decode files. Default: one a core.")
    ] = None,
    nested: Annotated[
        bool, _flag("--nested", "folder: the top folders are the classes, whatever they hold.")
    ] = False,
    alphabetical: Annotated[
        bool, _flag("--alphabetical", "folder: sort the classes as text, so 10 comes before 2.")
    ] = False,
    classes: Annotated[
        Path | None, path_option("FILE", "imagenet100: WordNet ids. Default: every tenth class.")
    ] = None,
    splits: Annotated[
        Text, _option("train,val|val", "imagenet100: `val` makes a store for evaluation alone.")
    ] = None,
    labels: Annotated[
        Path | None, path_option("FILE", "imagenet100: the labels of a flat val/ folder.")
    ] = None,
    subset: Annotated[Text, _option("NAME", "hf: the subset, if there are several.")] = None,
    image_column: Annotated[Text, _option("NAME", "hf: the column of images.")] = None,
    label_column: Annotated[Text, _option("NAME", "hf: the column of labels.")] = None,
) -> None:
    """Write a data set as a store for FFCV."""
    from pipeline.data.preparation import Preparation
    from pipeline.data.sources import SOURCES

    kind = SOURCES.find(dataset)
    given = {
        key: value for key, value in context.params.items() if value and key not in _NOT_SETTINGS
    }
    if others := sorted(given.keys() - {*kind.options, *kind.Settings.model_fields}):
        raise InputError(f"--{others[0].replace('_', '-')} does not apply to `prepare {dataset}`.")
    for setting in settings or []:
        if "=" not in setting:
            raise InputError(
                f"`{setting}` is not KEY=VALUE. If it names the data, put --source before it."
            )
        given |= parse_override(setting)
    general = {key: given.pop(key) for key in kind.options if key in given}
    preparation = check(Preparation, general, f"prepare {dataset}")
    reader = kind(check(kind.Settings, given, f"prepare {dataset}"))

    from pipeline.data.prepare import prepare_store

    description = prepare_store(reader, source, out, preparation)
    sizes = ", ".join(f"{count:,} {split}" for split, count in description.sizes.items())
    depth, height, width = description.image_shape
    print(
        f"{out} holds {description.name}: {sizes} images of {len(description.classes):,} classes, "
        f"at {width}×{height}{', in greyscale' if depth == 1 else ''}."
    )
