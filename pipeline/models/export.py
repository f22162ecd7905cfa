"""A run's model as one file."""

from pathlib import Path

from pipeline.errors import InputError
from pipeline.models.programs import save_program
from pipeline.models.weights import WeightsHeader, read_weights, save_weights


def export_model(run: Path, out: Path, weights: str) -> WeightsHeader:
    if out.suffix not in (".pt2", ".safetensors") or out.is_dir():
        raise InputError(f"--out {out} should name a file that ends in .pt2 or .safetensors.")
    model, header = read_weights(run, weights)
    if out.suffix == ".pt2":
        save_program(out, model, header)
    else:
        save_weights(out, model, header)
    return header
