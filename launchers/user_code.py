"""The user's own Python files: which ones to copy at submit, and how a job imports the copies.

A copy is stored under its original's absolute path, and keeps the original's `__file__`. Recipes
therefore still name the user's file, and code still finds the data that lies beside it.
"""

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from pipeline.config.components import COPIES_VARIABLE, imported_files


def user_files(our_packages: Sequence[Path]) -> list[Path]:
    """The modules that were loaded from the current folder or from beside a `FILE.py:Name`.

    The neighbours that they import are included, even if that import has not run yet.
    """
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    loaded = [Path(name) for each in modules if (name := str(each.get("__file__"))).endswith(".py")]
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    not_theirs = [*our_packages, *map(Path, libraries)]
    found: set[Path] = set()
    for folder in {Path.cwd(), *(file.parent for file in imported_files())}:
        pending, seen = list(loaded), set()
        while pending:
            file = pending.pop()
            theirs = file.is_relative_to(folder) and not any(map(file.is_relative_to, not_theirs))
            if theirs and file not in seen and file.is_file():
                seen.add(file)
                pending += _possible_imports(file, folder)
        found |= seen
    return sorted(found)


def _possible_imports(file: Path, folder: Path) -> Iterator[Path]:
    """Every file that the import statements in `file` could mean, with `folder` on the path."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # The job will report it, if it ever imports this file.
        return
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, parent = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = file.parents[min(level, len(file.parents)) - 1] if level else folder
            for part in filter(None, f"{parent}.{alias.name}".split(".")):
                yield from (place / f"{part}.py", place / part / "__init__.py")
                place /= part


def import_from_copies(copies: Path) -> None:
    """From now on, read each module that has a copy in this folder from the copy."""
    os.environ[COPIES_VARIABLE] = str(copies)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _CopyFinder(copies))


class _CopyFinder:
    def __init__(self, copies: Path) -> None:
        self._copies = copies

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        places = [f"{self._copies}{place}" for place in (sys.path if path is None else path)]
        if not (spec := PathFinder.find_spec(name, places)):
            return None
        if spec.origin:
            spec.origin = self._original(spec.origin)
        elif existing := PathFinder.find_spec(name, path):
            return existing  # A folder with no __init__.py gives way to any real module.
        if spec.submodule_search_locations:
            folders = spec.submodule_search_locations
            spec.submodule_search_locations = [self._original(folder) for folder in folders]
        return spec

    def _original(self, copy: str) -> str:
        return copy.removeprefix(str(self._copies))
