"""Trouble for the actors and the worker of a governor in this process."""

import random
import signal
import time
import types
from unittest.mock import patch

import anyio

from llm_governor.actors.runtime.actor import Actor

from .judge import ROOMY, Provider
from .processes import the_worker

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


async def worker_storm(world, seed, *, blows, rate, callers, latency, number=signal.SIGKILL):
    """Signal the worker at random, under calls and an administrator's changes.

    Returns the provider, and the seconds from each signal until the ledger took a write again.
    """
    provider, dice = Provider(world, seed, latency=latency), random.Random(seed)
    recoveries, changes, raging = [], 0, True

    async def caller(number):
        session = await governor.session(f"s{number}", user=f"user{number % 100}")
        while raging:
            await provider.request(session)

    async def administrator():
        nonlocal changes
        while raging:
            await governor.admin.top_up(1, user="ada")
            changes += 1
            await governor.admin.update_user(
                "bob", monthly_credits=changes, expected_revision=changes
            )
            await anyio.sleep(0.05)

    async with world.open(**ROOMY) as governor:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(administrator)
            for caller_number in range(callers):
                tasks.start_soon(caller, caller_number)
            began = anyio.current_time()
            for blow in range(blows):
                await anyio.sleep_until(began + (blow + dice.random()) / rate)
                the_worker().send_signal(number)
                struck = anyio.current_time()
                with anyio.fail_after(30):
                    while (await governor.admin.health()).worker_restarts <= blow:
                        pass
                recoveries.append(anyio.current_time() - struck)
            await anyio.sleep_until(began + blows / rate)
            raging = False
        health = await governor.admin.health()
    assert (health.ok, health.worker_restarts, health.config_revision) == (True, blows, 1 + changes)
    assert len(world.sql("SELECT * FROM adjustments")) == changes
    await provider.judge()
    return provider, recoveries
