import os

import openai
import pytest
from hypothesis import HealthCheck, settings
from support import World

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


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def simulator():
    with Simulator() as running:
        yield running


@pytest.fixture
async def sdk(simulator):
    """A real client on its default settings, retries included."""
    async with openai.AsyncOpenAI(base_url=simulator.url, api_key="none") as client:
        yield client
