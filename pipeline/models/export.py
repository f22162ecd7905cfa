"""A run's model as one file."""

from pathlib import Path

import torch

from pipeline.artifacts.files import replacing
from pipeline.errors import InputError
from pipeline.models.classifier import Classifier
from pipeline.models.weights import WeightsHeader, read_weights, save_weights


def export_model(run: Path, out: Path, weights: str) -> WeightsHeader:
    if out.suffix not in (".pt2", ".safetensors") or out.is_dir():
        raise InputError(f"--out {out} should name a file that ends in .pt2 or .safetensors.")
    model, header = read_weights(run, weights)
    if out.suffix == ".pt2":
        _save_program(model, out)
    else:
        save_weights(out, model, header)
    return header


def _save_program(model: Classifier, out: Path) -> None:
    # In the default layout, since the program must not assume how its caller's images lie.
    model.network.to(memory_format=torch.contiguous_format)
    example = torch.zeros(2, *model.blueprint.image_shape)
    program = torch.export.export(
        model, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},)
    )
    # Through a file object, so that the archive does not record the temporary name.
    with replacing(out) as temporary, temporary.open("wb") as file:
        torch.export.save(program, file)
