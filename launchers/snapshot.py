"""The copy of the code that a chain's jobs run, so that later edits do not reach queued jobs."""

import hashlib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from launchers.user_code import user_files

PACKAGES = ("pipeline", "launchers", "cluster_configs")
USER_FOLDER = "user"


@dataclass(frozen=True)
class Snapshot:
    """Our packages and the user's files as they are now, by their paths within the copy."""

    contents: dict[Path, bytes]

    @classmethod
    def take(cls) -> "Snapshot":
        roots = [Path(str(files(package))) for package in PACKAGES]
        sources = {
            path.relative_to(root.parent): path
            for root in roots
            for path in sorted(root.rglob("*"))
            if path.is_file() and "__pycache__" not in path.parts
        }
        sources |= {USER_FOLDER / path.relative_to("/"): path for path in user_files(roots)}
        return cls({name: path.read_bytes() for name, path in sources.items()})

    @property
    def name(self) -> str:
        """The name of its folder, which follows from the contents."""
        digest = hashlib.sha256()
        for name, content in self.contents.items():
            digest.update(bytes(name) + content)
        return f"code-{digest.hexdigest()[:10]}"

    def write(self, folder: Path) -> None:
        for name, content in self.contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
