"""YAML as people type it: files and `key=value` overrides, checked against a typed model."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from pipeline.errors import InputError

MAX_BYTES = 100_000
MAX_VALUES = 10_000


class Section(BaseModel):
    """A group of settings. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


S = TypeVar("S", bound=Section)


def documents_in(folder: Path) -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in folder.glob("*.yaml")))


def find_document(name: str, shipped: Mapping[str, Path], kind: str, folder: Path = Path()) -> Path:
    """A shipped file by its name, or else a path from `folder`."""
    path = shipped.get(name, folder / Path(name).expanduser())
    if not path.is_file():
        raise InputError(
            f"`{name}` is neither a file nor a shipped {kind}. {suggest(name, list(shipped))}"
        )
    return path.resolve()


def read_text(path: Path, limit: int) -> str:
    """A file that someone typed: UTF-8, or the UTF-16 that Windows marks as such."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise InputError(f"{path} is over {limit:,} bytes, the limit for such a file.")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_document(path: Path) -> dict[str, Any]:
    # Text pasted from a web page is indented with no-break spaces.
    document = parse_yaml(read_text(path, MAX_BYTES).replace("\xa0", " "), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} holds no settings. Write one `key: value` a line.")
    return document


def parse_yaml(content: str, source: str) -> Any:
    """Lists, mappings, strings and None. The typed model, not YAML, says what is a number.

    YAML's own guesses would make `1:30:00` the number 5400, `010` eight and `5e-4` a string.
    """

    def plain(node: yaml.Node, count: Iterator[int]) -> Any:
        if next(count) > MAX_VALUES:
            raise InputError(f"{source} expands to over {MAX_VALUES:,} values. Remove its aliases.")
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, count) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == "tag:yaml.org,2002:null" else node.value
        mapping = {}
        for key_node, value_node in node.value:
            key = str(plain(key_node, count))
            if key in mapping:
                line = key_node.start_mark.line + 1
                raise InputError(f"{source}, line {line}: `{key}` is set twice. Keep one.")
            mapping[key] = plain(value_node, count)
        return mapping.pop("<<") | mapping if isinstance(mapping.get("<<"), dict) else mapping

    try:
        root = yaml.compose(content, Loader=yaml.SafeLoader)
        return None if root is None else plain(root, itertools.count())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        way = " Use spaces, not tabs." if r"'\t'" in str(error.problem) else ""
        raise InputError(f"{source}{line} is not valid YAML: {error.problem}.{way}") from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{source} contains itself or is nested too deeply.") from None


def parse_override(override: str) -> dict[str, Any]:
    """`a.b=1` as `{"a": {"b": "1"}}`."""
    key, equals, text = override.partition("=")
    if not (key.strip() and equals and text.strip()):
        raise InputError(
            f"`{override}` is not an override. Write key=value, as in train.epochs=10."
        )
    value = parse_yaml(text, f"The override `{override}`")
    # In `threats.mine.py:Box`, only the first dot divides the key.
    for part in reversed(key.strip().split(".", 1 if ":" in key else -1)):
        value = {part: value}
    return value


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it. Mappings merge, and all else is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        # Moving the key to the end lets the last of two spellings, `linf` and `Linf`, win.
        old = merged.pop(key, None)
        if isinstance(old, dict) and isinstance(value, dict | None):
            value = merge(old, value or {})
        merged[key] = value
    return merged


def flatten(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in document.items():
        nested = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def map_text(document: Any, change: Callable[[str], str]) -> Any:
    """The document with `change` applied to each key and to each value that is text."""
    if isinstance(document, dict):
        return {change(key): map_text(value, change) for key, value in document.items()}
    if isinstance(document, list):
        return [map_text(item, change) for item in document]
    return change(document) if isinstance(document, str) else document


def differences(saved: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    old, new = flatten(saved), flatten(given)
    return [
        f"{key} is {old.get(key, 'absent')} there and {new.get(key, 'absent')} here"
        for key in old | new
        if old.get(key) != new.get(key)
    ]


def check(model: type[S], document: Mapping[str, Any], source: str) -> S:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        # A mistyped key also leaves the right one missing; the typing error is the cause.
        first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise InputError(f"{source}: {_explain(model, first)}") from None


def suggest(word: str, choices: list[str], listed: bool = True) -> str:
    nearest = get_close_matches(word, choices, n=1, cutoff=0.6 if listed else 0)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(choices)}."


def _explain(model: type[Section], detail: ErrorDetails) -> str:
    key = ".".join(str(part) for part in detail["loc"] if part != "[key]")
    if detail["type"] == "extra_forbidden":
        key = next(iter(flatten({key: detail["input"]})), key)
        keys = list(_keys(model))
        # `epochs` without its section is nearer to `train.epochs` than spelling alone shows.
        same_name = [known for known in keys if known.split(".")[-1] == key.split(".")[-1]]
        if key in keys:
            return f"write `{key}` as nested keys, each indented under the one before."
        if nearest := same_name or get_close_matches(key, keys, n=1):
            return f"unknown key `{key}`. Did you mean {nearest[0]}?"
        section = key.partition(".")[0] + "."
        if beside := [each.removeprefix(section) for each in keys if each.startswith(section)]:
            return f"unknown key `{key}`. The keys under {section[:-1]} are {', '.join(beside)}."
        return f"unknown key `{key}`. The top-level keys are {', '.join(model.model_fields)}."
    if detail["type"] == "missing":
        return f"`{key}` is missing. Add it."
    if detail["input"] is None:
        return f"`{key}` has no value. Give it one, or remove the line."
    if detail["type"] == "model_type":
        return f"`{key}` is a section, not a value. Set one of the keys under it."
    reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should", 1)
    if isinstance(detail["input"], dict):
        return f"{key}: {reason}" if key else reason
    return f"{key}={detail['input']}: {reason.rstrip('.')}{'' if reason.endswith('?') else '.'}"


def _keys(model: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from _keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name
