import functools

import pytest

from launchers.cli import main


@pytest.fixture
def launch(cli):
    return functools.partial(cli, main=main)
