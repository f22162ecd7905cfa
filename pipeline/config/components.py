"""From a component's name to the component.

Methods, suites, threats, optimisers, loggers and data sources are all named in the same four ways:
by a built-in name, as `FILE.py:Name`, as `module:Name`, or by an entry point. All but the first run
the user's code, so look up only names that the user gave, and never one from a stored file.
"""

import ast
import hashlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar, cast

from pipeline.config.documents import suggest
from pipeline.errors import InputError

T = TypeVar("T")

# A launcher sets this to a folder of copies of the user's files, each under its absolute path.
COPIES_VARIABLE = "NCAT_CODE_COPY"
_PACKAGE_PREFIX = "ncat_file_"

_REFERENCE = re.compile(r"(?P<home>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_]\w*)")


@dataclass(frozen=True)
class Registry(Generic[T]):
    """The components of one kind. Each is a subclass of `base`."""

    kind: str  # in the singular, as in "method"; entry points are in "ncat_pipeline.methods"
    base: type
    built_in: Mapping[str, type[T]]

    def find(self, name: str) -> type[T]:
        if name.lower() in self.built_in:
            return self.built_in[name.lower()]
        found = find_outside(self.kind, name, self.built_in)
        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise InputError(
                f"{name} is not a subclass of pipeline.{self.base.__name__}, "
                f"as every {self.kind} must be."
            )
        return cast(type[T], found)

    def spelled(self, name: str) -> str:
        """The name as it is stored: a built-in one is in lower case."""
        return name.lower() if name.lower() in self.built_in else name


def find_outside(kind: str, name: str, built_in: Iterable[str]) -> Any:
    """What a name that is not built in stands for: a reference, or else an entry point."""
    if is_reference(name):
        return load_reference(name)
    from importlib.metadata import entry_points  # It is slow to import, and rarely needed.

    installed = entry_points(group=f"ncat_pipeline.{kind}s")
    if name in installed.names:
        with failures_explained(name):
            return installed[name].load()
    if name.endswith(".py"):
        raise InputError(f"name the {kind} in that file, as in {name}:Name.")
    choices = [*built_in, *sorted(installed.names), "FILE.py:Name", "module:Name"]
    raise InputError(f"unknown {kind} `{name}`. {suggest(name, choices)}")


def is_reference(name: str) -> bool:
    """Whether the name has the form `FILE.py:Name` or `module:Name`."""
    return bool(_REFERENCE.fullmatch(name))


def file_reference(name: str) -> tuple[Path, str] | None:
    """The two parts of `FILE.py:Name`, or None for any other name."""
    match = _REFERENCE.fullmatch(name)
    return (Path(match["home"]), match["name"]) if match and match["home"].endswith(".py") else None


def anchored_reference(name: str, folder: Path) -> str:
    """`FILE.py:Name` with an absolute path, as a job may run elsewhere. Other names are kept."""
    if parts := file_reference(name):
        return f"{(folder / parts[0].expanduser()).resolve()}:{parts[1]}"
    return name


def short_name(name: str) -> str:
    """The name without its file's folder, which changes when the file is copied or moved."""
    return f"{parts[0].name}:{parts[1]}" if (parts := file_reference(name)) else name


def load_reference(reference: str) -> Any:
    """Import the file or the module of `FILE.py:Name` or `module:Name`, and return `Name`."""
    home, _, name = reference.rpartition(":")
    path = Path(home).expanduser().resolve() if file_reference(reference) else None
    if path and not source_of(path).is_file():
        raise InputError(f"There is no file {path}, which should define `{name}`.")
    # As under `python -m`, which the installed command is not.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with failures_explained(reference):
        module = _import_file(path) if path else import_module(home)
    if not hasattr(module, name):
        names = [each for each in vars(module) if not each.startswith("_")]
        nearest = f" {suggest(name, names, listed=False)}" if names else ""
        raise InputError(f"{home} defines no `{name}`.{nearest}")
    return getattr(module, name)


@contextmanager
def failures_explained(reference: str) -> Iterator[None]:
    """Turn an exception in the user's code into one message, with the line in their file."""
    try:
        yield
    except Exception as error:
        parts = file_reference(reference)
        file = parts and str(source_of(parts[0].expanduser().resolve()))
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        place = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{reference} failed{place}: {error!r}.") from error


def code_digest(kind: type) -> str | None:
    """A hash of the file that defines a user's class, which comments and layout do not change."""
    with suppress(TypeError, OSError, SyntaxError, ValueError):  # A notebook's class has no file.
        code = ast.unparse(ast.parse(source_of(Path(inspect.getfile(kind)).resolve()).read_bytes()))
        return hashlib.sha256(f"{code}\n{kind.__name__}".encode()).hexdigest()[:16]
    return None


def imported_files() -> list[Path]:
    """The files that this process has imported through `FILE.py:Name`."""
    ours = [module for name, module in sys.modules.items() if name.startswith(_PACKAGE_PREFIX)]
    return [Path(file) for module in ours if (file := getattr(module, "__file__", None))]


def source_of(path: Path) -> Path:
    """The launcher's copy of a user's file, or the file itself if there is none."""
    copy = Path(os.environ.get(COPIES_VARIABLE, "/"), path.relative_to("/"))
    return copy if copy.is_file() else path


def _import_file(path: Path) -> ModuleType:
    """Each version of a file runs once, so that its classes stay the same objects."""
    source = source_of(path).read_bytes()
    package = f"{_PACKAGE_PREFIX}{hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]}"
    name = f"{package}.{path.stem.replace('.', '_')}"
    if name not in sys.modules:
        # The file can import its neighbours, as a script can, or relatively, as in a package.
        sys.path.insert(0, str(path.parent))
        sys.modules[package] = module_from_spec(ModuleSpec(package, None, is_package=True))
        sys.modules[package].__path__.append(str(path.parent))
        spec = spec_from_file_location(name, path)
        assert spec
        sys.modules[name] = module = module_from_spec(spec)
        try:
            exec(compile(source, source_of(path), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
