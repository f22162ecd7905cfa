"""Networks from torchvision, timm and transformers, with random weights or their published ones."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

from PIL import Image
from torch import nn

from pipeline.config.components import failures_explained
from pipeline.config.documents import suggest
from pipeline.config.model import Normalization
from pipeline.errors import InputError

# A repository could otherwise name code of its own, or an attention kernel to download.
_OWN_CODE_ONLY: dict[str, Any] = {"trust_remote_code": False, "attn_implementation": "eager"}


class Pretrained(NamedTuple):
    network: nn.Module
    normalization: Normalization
    classes: list[str] | None = None  # None for ImageNet's, and where the library does not say


def untrained(
    library: str, name: str, classes: int, keywords: Mapping[str, Any] | None = None
) -> nn.Module:
    _check(library, name, keywords)
    if library == "hf":
        from transformers import AutoConfig, AutoModelForImageClassification

        with _downloading(library, name):
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            config.num_labels = classes
            return AutoModelForImageClassification.from_config(config, **_OWN_CODE_ONLY).float()
    keywords = {"num_classes": classes, **(keywords or {})}
    with failures_explained(f"{library}:{name}"):
        if library == "timm":
            import timm

            # Set here, so that stored arguments cannot ask for a download or a file.
            return timm.create_model(
                name.partition(".")[0], pretrained=False, checkpoint_path=None, **keywords
            )
        from torchvision.models import get_model

        return get_model(name, weights=None, **keywords)


def pretrained(library: str, name: str, keywords: Mapping[str, Any] | None = None) -> Pretrained:
    """The library downloads the weights on first use, into its own cache."""
    _check(library, name, keywords)
    with _downloading(library, name):
        if library == "hf":
            return _from_transformers(name)
        if library == "timm":
            import timm

            network = timm.create_model(name, pretrained=True, **keywords or {})
            settings = timm.data.resolve_model_data_config(network)
            return Pretrained(network, Normalization(settings["mean"], settings["std"]))
        from torchvision.models import get_model, get_model_weights

        weights = get_model_weights(name).DEFAULT
        transforms = weights.transforms()
        network = get_model(name, weights=weights, **keywords or {})
        return Pretrained(network, Normalization(transforms.mean, transforms.std))


def _from_transformers(name: str) -> Pretrained:
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    network, found = AutoModelForImageClassification.from_pretrained(
        name, output_loading_info=True, **_OWN_CODE_ONLY
    )
    if found["missing_keys"]:
        raise InputError(
            f"hf:{name} is not a trained classifier: its weights lack "
            f"{min(found['missing_keys'])}. Name an image-classification model."
        )
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    labels = [label for _, label in sorted(network.config.id2label.items())]
    is_unnamed = len(labels) == 1000 or labels[0] == "LABEL_0"
    return Pretrained(network.float(), _measured(processor, name), None if is_unnamed else labels)


def _measured(processor: Any, name: str) -> Normalization:
    """What the processor does to a pixel. Processors have many settings that bear on this."""
    colours = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
    pixels = processor(colours, return_tensors="pt")["pixel_values"].double()
    black, white, red = pixels[..., pixels.shape[2] // 2, pixels.shape[3] // 2]
    if not red[0].isclose(white[0]):
        raise InputError(
            f"hf:{name} takes its colours in another order than red, green, blue. Wrap it in a "
            "module that reorders them, and name that as FILE.py:Name."
        )
    std = 1 / (white - black)
    return Normalization(*(tuple(each.round(decimals=6).tolist()) for each in (-black * std, std)))


@contextmanager
def _downloading(library: str, name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own for a failed download.
        raise InputError(
            f"Cannot get {library}:{name} ({' '.join(str(error).split())[:300]}). Check the name "
            "and its arguments. Without a network, fetch the weights elsewhere and name the file, "
            "as model.weights, --checkpoint or --ppgd-network, or the folder, as hf:FOLDER."
        ) from None


def _check(library: str, name: str, keywords: Mapping[str, Any] | None) -> None:
    package = "transformers" if library == "hf" else library
    if find_spec(package) is None:
        raise InputError(f"{library}:{name} needs {package}. Run `pip install {package}`.")
    if library == "hf":
        if keywords:
            raise InputError(f"hf:{name} takes no arguments, as its config.json describes it.")
        return
    if library == "timm":
        import timm

        names, name = timm.list_models(), name.partition(".")[0]
    else:
        from torchvision import models

        names = models.list_models(module=models)
    if name not in names:
        raise InputError(f"{library} has no model `{name}`. {suggest(name, names, listed=False)}")
