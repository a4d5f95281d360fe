"""Trouble inside one process."""

import random
import time
import types
from unittest.mock import patch

import anyio

from llm_governor.actors.runtime.actor import Actor

from .judge import ROOMY, Provider

ACTORS = ["identity", "classifier", "router", "quota", "breaker", "writer"]


@types.coroutine
def stepping(coroutine, on_step):
    """Run a coroutine, and call `on_step` as it suspends and as it resumes at each await point."""
    advance, value = coroutine.send, None
    while True:
        try:
            signal = advance(value)
        except StopIteration as stop:
            return stop.value
        on_step()
        try:
            advance, value = coroutine.send, (yield signal)
        except BaseException as error:
            advance, value = coroutine.throw, error
        on_step()


async def kill_storm(world, seed, *, kills, rate, callers, latency):
    """Returns the provider, and the seconds from each kill until that actor ran again."""
    provider, dice = Provider(world, seed, latency=latency), random.Random(seed)
    killed, recoveries, raging = {}, [], True
    run = Actor.run

    async def timed_run(actor, **options):
        if actor.name in killed:
            recoveries.append(time.perf_counter() - killed.pop(actor.name))
        await run(actor, **options)

    async def caller(number):
        session = await governor.session(f"s{number}", user=f"user{number % 100}")
        while raging:
            await provider.request(session)

    with patch.object(Actor, "run", timed_run):
        async with world.open(**ROOMY) as governor, anyio.create_task_group() as tasks:
            for number in range(callers):
                tasks.start_soon(caller, number)
            began = anyio.current_time()
            for number in range(kills):
                await anyio.sleep_until(began + (number + dice.random()) / rate)
                name = dice.choice(ACTORS)
                killed.setdefault(name, time.perf_counter())
                governor.supervisor.kill(name)
            raging = False
    await provider.judge()
    return provider, recoveries
