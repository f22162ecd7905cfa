"""Safetensors files with a typed header and a checksum."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
import yaml
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pipeline.artifacts.files import Record, replacing
from pipeline.artifacts.headers import KEY
from pipeline.errors import InputError

R = TypeVar("R", bound=Record)

_OUTLINE = "outline"


class DamagedFile(InputError):
    """A file of tensors that is not whole, as opposed to one of a newer format."""


def tensor_digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Record) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = header.model_dump_json()
    with replacing(path) as temporary:
        temporary.write_bytes(save(plain, {KEY: f"{tensor_digest(plain, text)} {text}"}))


def read_tensors(path: Path, header: type[R]) -> tuple[dict[str, Tensor], R]:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            digest, _, text = (file.metadata() or {}).get(KEY, "").partition(" ")
    except (SafetensorError, OSError) as error:
        raise DamagedFile(f"{path} is missing or damaged ({error}).") from None
    if not text:
        raise DamagedFile(f"{path} was not written by ncat-pipeline, so its contents are unknown.")
    if digest != tensor_digest(tensors, text):
        raise DamagedFile(f"{path} is damaged: its checksum does not match.")
    return tensors, header.parse(text, path)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}


def pack(state: Any) -> dict[str, Tensor]:
    """Tensors, numbers and text, nested in any lists and dicts, as named tensors alone.

    All but the tensors goes into one more, as YAML, in which a tensor's name stands as bytes.
    """
    tensors: dict[str, Tensor] = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, Mapping):
            return {key: outline(item, f"{name}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [outline(item, f"{name}/{place}") for place, item in enumerate(value)]
        if isinstance(value, Tensor):
            tensors[name] = value
            return name.encode()
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise InputError(
            f"A checkpoint cannot hold {name}, a {type(value).__name__}. "
            "Give tensors, numbers or text."
        )

    text = yaml.dump(outline(state, "state"), Dumper=yaml.CSafeDumper)
    return tensors | {_OUTLINE: torch.tensor(list(text.encode()), dtype=torch.uint8)}


def unpack(tensors: Mapping[str, Tensor]) -> Any:
    """The inverse of `pack`, except that tuples come back as lists."""

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [filled(item) for item in value]
        return tensors[value.decode()] if isinstance(value, bytes) else value

    return filled(yaml.load(bytes(tensors[_OUTLINE].tolist()), yaml.CSafeLoader))
