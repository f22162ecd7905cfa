"""Models as `torch.export` programs, which need only PyTorch to run."""

from pathlib import Path

import torch
from torch import nn
from torch.export.passes import move_to_device_pass

from pipeline.artifacts.files import replacing
from pipeline.errors import InputError
from pipeline.models.classifier import Classifier
from pipeline.models.weights import WeightsHeader

_HEADER = "ncat.json"


def save_program(path: Path, model: Classifier, header: WeightsHeader) -> None:
    # In the default layout, since the program must not assume how its caller's images lie.
    model.network.to(memory_format=torch.contiguous_format)
    example = torch.zeros(2, *model.blueprint.image_shape)
    try:
        program = torch.export.export(
            model, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},)
        )
    except Exception as error:  # Tracing a user's network can raise nearly anything.
        raise InputError(
            f"torch.export cannot trace {model.blueprint.model.name} "
            f"({str(error).strip().partition(chr(10))[0]}). Export a .safetensors file instead."
        ) from error
    # Through a file object, so that the archive does not record the temporary name.
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.export.save(program, file, extra_files={_HEADER: header.model_dump_json()})


def load_program(path: Path, device: torch.device) -> tuple[nn.Module, WeightsHeader | None]:
    """The program, with its header if `export` wrote one. A program is code, and it runs."""
    extra = {_HEADER: ""}
    try:
        program = torch.export.load(path, extra_files=extra)
    except Exception as error:
        raise InputError(
            f"{path} is damaged or is not a torch.export program ({error})."
        ) from error
    header = WeightsHeader.parse(extra[_HEADER], path) if extra[_HEADER] else None
    return move_to_device_pass(program, device).module(), header
