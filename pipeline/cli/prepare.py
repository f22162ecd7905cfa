from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from pipeline.cli.app import path_option
from pipeline.errors import InputError

_FOR_IMAGENET = ("classes", "splits", "labels")
_FOR_FILES = ("size", "stored_size", "validation_share", "seed", "skip_unreadable", "workers")
_APPLICABLE = {
    "cifar10": (),
    "imagenet100": (*_FOR_IMAGENET, *_FOR_FILES),
    "folder": ("test_share", *_FOR_FILES),
}


def _number(help: str, least: float, most: float | None = None) -> Any:
    return typer.Option(min=least, max=most, metavar="N", help=help, show_default=False)


def prepare(
    dataset: Annotated[
        Literal["cifar10", "imagenet100", "folder"], typer.Argument(help="The data set.")
    ],
    out: Annotated[Path, path_option("DATA", "The folder for the store.")],
    source: Annotated[
        Path | None, path_option("PATH", "Where the images are. Left out, CIFAR-10 is fetched.")
    ] = None,
    classes: Annotated[
        Path | None, path_option("FILE", "ImageNet: WordNet ids. Default: every tenth class.")
    ] = None,
    splits: Annotated[
        str | None,
        typer.Option(metavar="train,val|val", help="ImageNet: `val` is for evaluation alone."),
    ] = None,
    labels: Annotated[
        Path | None, path_option("FILE", "ImageNet: the labels of a flat val/, if not beside it.")
    ] = None,
    size: Annotated[
        int | None, _number("The side of a crop. Default: 224, or small images' own.", 16, 512)
    ] = None,
    stored_size: Annotated[
        int | None, _number("Training JPEGs' shorter side. Default: 8/7 of a crop's.", 16, 640)
    ] = None,
    validation_share: Annotated[
        float | None, _number("Of the training images. Default: 0.02.", 0, 0.5)
    ] = None,
    test_share: Annotated[
        float | None, _number("Of a folder that has no val/ or test/. Default: 0.1.", 0, 0.5)
    ] = None,
    seed: Annotated[int | None, _number("For the split. Default: 0.", 0)] = None,
    skip_unreadable: Annotated[
        bool | None, typer.Option("--skip-unreadable", help="Name such files, and go on.")
    ] = None,
    workers: Annotated[int | None, _number("Threads. Default: one a core.", 1, 256)] = None,
) -> None:
    """Write a data set as a store for FFCV."""
    given = {key: value for key, value in locals().items() if value is not None}
    if others := sorted(given.keys() - {"dataset", "out", "source", *_APPLICABLE[dataset]}):
        raise InputError(f"--{others[0].replace('_', '-')} does not apply to `prepare {dataset}`.")
    wanted = sorted({name.strip().lower() for name in (splits or "train,val").split(",")})
    if wanted not in (["val"], ["train", "val"]):
        raise InputError(f"--splits {splits} should be train,val or val.")
    if source is None and dataset != "cifar10":
        raise InputError(f"`prepare {dataset}` needs --source, the folder with the images.")

    from pipeline.data.prepare import prepare_cifar10, prepare_listing
    from pipeline.data.sources.folder import list_folder
    from pipeline.data.sources.imagenet import list_imagenet
    from pipeline.data.sources.photographs import Choices

    if dataset == "cifar10" or source is None:
        description = prepare_cifar10(source, out)
    else:
        root = source.resolve()
        is_folder = dataset == "folder"
        listing = list_folder(root) if is_folder else list_imagenet(root, classes, wanted, labels)
        choices = Choices(**{key: given[key] for key in _APPLICABLE["folder"] if key in given})
        description = prepare_listing(listing, choices, out)
    sizes = ", ".join(f"{count:,} {split}" for split, count in description.sizes.items())
    _, height, width = description.image_shape
    print(
        f"{out} holds {description.name}: {sizes} images of {len(description.classes):,} classes, "
        f"at {width}×{height}."
    )
