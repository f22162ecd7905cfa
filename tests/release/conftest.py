import tarfile
from pathlib import Path

import pytest

WRITTEN_IN = "/tmp/ncat-0.1.0"


@pytest.fixture
def release(tmp_path):
    """What write_fixtures.py stored, as if it had been written in this folder."""
    folder = tmp_path / "release"
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    for path in [*folder.rglob("*.json"), *folder.rglob("*.yaml")]:
        if WRITTEN_IN in (text := path.read_text()):
            path.write_text(text.replace(WRITTEN_IN, str(folder)))
    return folder
