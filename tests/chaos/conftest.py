from contextlib import closing

import pytest
from support.line import Line

from chaos.traps import Traps


@pytest.fixture
def line(world):
    with closing(Line(world.server.port)) as line:
        world.database = world.server.url(line.port)
        yield line


@pytest.fixture
def traps(world, tmp_path_factory, monkeypatch):
    return Traps(world, tmp_path_factory.mktemp("traps"), monkeypatch)
