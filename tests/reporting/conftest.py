import shutil

import pytest

from pipeline.reporting import plots
from pipeline.reporting.drawing import Plot
from tests.reporting.support import NAME
from tests.support import run


@pytest.fixture(scope="session")
def _evaluated(trained, tmp_path_factory):
    folder = shutil.copytree(trained, tmp_path_factory.mktemp("evaluated") / NAME)
    run("evaluate", folder, "--suite=fast", "--images=40", "--curve-images=8")
    return folder


@pytest.fixture
def evaluated(_evaluated, tmp_path):
    """A run with one evaluation, which the test may change."""
    return shutil.copytree(_evaluated, tmp_path / NAME)


@pytest.fixture
def tables_only(monkeypatch):
    """Drawing takes most of a report's time, so a test of its tables leaves the plots blank."""
    monkeypatch.setattr(plots, "finish", lambda axes, name, labels=(): Plot(name, "", b"", b""))
