from contextlib import asynccontextmanager
from functools import partial

import pytest
from support import config, until
from support.adapters import DRIVERS, BlockingSdk

from llm_governor import blocking


@pytest.fixture
def start(name, world, simulator):
    """Opens a governor, and gives the driver that `name` stands for."""

    @asynccontextmanager
    async def start(budget=0, **sections):
        kind, protocol = DRIVERS[name]
        sections = {"routing": {"default": "quality_first"}, **sections}
        async with world.open(**sections) as governor:
            session = await governor.session("s", user="ada")
            await session.task("job", max_tokens=budget).status()
            if kind is BlockingSdk:
                with blocking.open_governor(config(**sections), database=world.path) as other:
                    driver = kind(protocol, simulator.url, other.session("s"))
                    async with running(driver, governor):
                        yield driver
            else:
                async with running(kind(protocol, simulator.url, session), governor) as driver:
                    yield driver

    return start


@asynccontextmanager
async def running(driver, governor):
    driver.until = partial(until, governor)
    try:
        yield driver
    finally:
        await driver.close()
