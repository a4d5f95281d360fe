import os
from contextlib import closing

import openai
import pytest
from hypothesis import HealthCheck, settings
from support import World, need, postgres, servers

from llm_governor.simulator import Simulator

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

os.environ.update(
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
)
for name in list(os.environ):
    if name.lower().endswith("_proxy"):  # tests talk to loopback only
        del os.environ[name]


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("databases")
    if marker and "world" in metafunc.fixturenames:
        metafunc.parametrize("world", marker.args, indirect=True)


@pytest.fixture(scope="session")
def server():
    need(servers.programs(), "PostgreSQL's initdb")
    with servers.running() as running:
        yield running


@pytest.fixture
def world(request, tmp_path):
    if getattr(request, "param", None) == "postgres":
        with closing(postgres.PostgresWorld(tmp_path, request.getfixturevalue("server"))) as world:
            yield world
    else:
        yield World(tmp_path)


@pytest.fixture
def simulator():
    with Simulator() as running:
        yield running


@pytest.fixture
async def sdk(simulator):
    """A real client on its default settings, retries included."""
    async with openai.AsyncOpenAI(base_url=simulator.url, api_key="none") as client:
        yield client
