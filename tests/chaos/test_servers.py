"""A PostgreSQL server that is read-only, frozen, shared with a paused host, or behind a pooler."""

import signal
from functools import partial

import anyio
import psutil
import pytest
from support import (
    Flight,
    call,
    eventually,
    need,
    on_asyncio,
    outcome,
    refused,
    until,
    wait_for,
)
from support.servers import pgbouncer, pooled, standby_of

from chaos.hosts import host
from chaos.judge import ROOMY, Provider
from chaos.processes import command_line, is_stopped, kill, the_worker, workers

pytestmark = [pytest.mark.anyio, pytest.mark.databases("postgres")]
UNAVAILABLE = "GOVERNOR_STORAGE_UNAVAILABLE"
BRIEF = {"lock_timeout_ms": 100, "lease_ms": 2000}
ENDLESS = {"lock_timeout_ms": 600_000, "lease_ms": 3_600_000}


@on_asyncio
async def test_a_reconnect_that_lands_on_a_standby_dials_again(world, line):
    async with world.open(storage={"lock_timeout_ms": 100}) as governor:
        session = await governor.session("s")
        async with anyio.create_task_group() as tasks:
            flight = await tasks.start(Flight(session).run)
            with standby_of(world.server) as standby:
                line.target = standby.port
                line.cut()
                assert await flight.end() == "p:a"
                with refused(UNAVAILABLE, "read-only"):
                    await call(session)
                assert (await governor.admin.health()).unstored_charges == 1
                line.target = world.server.port  # connections to the standby stay up
                await until(governor, world.usage)
                assert await outcome(session) == "p:a"
                assert len((await governor.admin.usage()).rows) == 2  # not as the standby has it
    assert (world.spent(), world.held()) == (2, 0)


@on_asyncio
async def test_a_frozen_server_is_given_up_by_reads_and_calls(world, line):
    async def fails(work):
        with refused(UNAVAILABLE):
            await work()

    world.database += "&connect_timeout=2"
    async with world.open(storage=BRIEF) as governor:
        session = await governor.session("s")
        await governor.admin.usage()
        line.flowing.clear()
        with anyio.fail_after(60):
            async with anyio.create_task_group() as tasks:
                for work in (governor.admin.usage, governor.admin.revision, partial(call, session)):
                    tasks.start_soon(fails, work)
        line.flowing.set()
        await until(governor, lambda: not world.held())
        assert await outcome(session) == "p:a"
        assert (await governor.admin.verify()).differences == ()


@on_asyncio
async def test_a_server_that_freezes_in_a_report_is_given_up(world, line):
    world.database += "&connect_timeout=2"
    async with world.open(storage=BRIEF) as governor:
        line.freeze_at(b"FROM usage_events")
        with anyio.fail_after(60), refused(UNAVAILABLE):
            await governor.admin.usage()
        line.flowing.set()


@on_asyncio
@pytest.mark.parametrize("moment", [b"", b"schema_version"], ids=["dialling", "connected"])
async def test_opening_gives_up_on_a_frozen_server(world, line, moment):
    async with world.open():
        pass
    world.database += "&connect_timeout=2"
    line.freeze_at(moment)
    with anyio.fail_after(60), refused(UNAVAILABLE):
        async with world.open(storage=BRIEF):
            pass
    assert workers() == []


async def cancel_once_frozen(line, work):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work)
        await eventually(lambda: not line.flowing.is_set())
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("moment", [b"", b"schema_version"], ids=["dialling", "connected"])
async def test_opening_on_a_frozen_server_can_be_cancelled(world, line, moment):
    async def open_it():
        async with world.open(storage=ENDLESS):
            pytest.fail("it opened")

    world.database += "&connect_timeout=3600"
    line.freeze_at(moment)
    with line.thawing_after(30) as still_frozen:
        await cancel_once_frozen(line, open_it)
        assert still_frozen()
    assert workers() == []


@pytest.mark.parametrize("moment", [b"INTO audit_log", b"FROM usage_events", b"INTO holds"])
async def test_a_read_or_a_call_on_a_frozen_server_can_be_cancelled(world, line, moment):
    async with world.open(storage=ENDLESS) as governor:
        session = await governor.session("s")
        work = partial(call, session) if b"holds" in moment else governor.admin.usage
        line.freeze_at(moment)
        with line.thawing_after(30) as still_frozen:
            await cancel_once_frozen(line, work)
            assert still_frozen()
        assert await outcome(session) == "p:a"
    assert (world.spent(), world.held()) == (1, 0)


@on_asyncio
async def test_a_host_that_is_paused_in_a_commit_stops_nobody_else(world, traps):
    async with world.open() as governor:
        bob = await governor.session("bob", user="bob")
        await call(bob)  # the first decision stores the ranking that the later ones share
        traps.set("before", "INTO holds", signal.SIGSTOP, host_too=True)
        with host("stay_in_a_call", world, "{}") as paused:
            wait_for(lambda: is_stopped(psutil.Process(paused.process.pid)))
            done = command_line(world, "users")
            assert done.returncode == 0, done.stdout
            async with world.open() as another:
                assert await outcome(await another.session("cy", user="cy")) == "p:a"
            assert await outcome(bob) == "p:a"
            idle = "SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'"
            assert world.column(idle) == [1], "it was not in its commit all along"


@on_asyncio
async def test_pgbouncer_in_transaction_mode(world):
    async def load(governor, name):
        session = await governor.session(name, user=name)
        for _ in range(10):
            await provider.request(session)

    need(pgbouncer(), "pgbouncer")
    provider = Provider(world, 1)
    with pooled(world.server) as port:
        world.database = world.server.url(port)
        async with world.open(**ROOMY) as one:
            kill(the_worker())
            async with world.open(**ROOMY) as two, anyio.create_task_group() as tasks:
                for number in range(16):
                    tasks.start_soon(load, (one, two)[number % 2], f"user{number}")
                await two.admin.update_user("ada", monthly_credits=7)
                await two.admin.top_up(1, user="ada")
            assert (await one.admin.budgets(user="ada"))[0]["left_credits"] == 8
            assert len((await one.admin.usage()).rows) == 50
            await one.admin.stats()
            await one.admin.backup(world.folder / "copy.db")
        assert command_line(world, "users").returncode == 0
        assert world.sql("SELECT * FROM owners") == []
        assert provider.outcomes == {"served": 160}
        await provider.judge()
