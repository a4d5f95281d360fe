"""The ledger goes back in time under a live governor: a backup is restored, or a standby that
lags takes over."""

import json
import logging
import sqlite3
from contextlib import ExitStack, closing, contextmanager

import anyio
import pytest
from support import MODELS, Flight, both_databases, call, config, on_asyncio, outcome, until
from support.line import Line
from support.servers import standby_of

from chaos.processes import command_line, stop, the_worker

pytestmark = [pytest.mark.anyio, on_asyncio, both_databases]
CREDITS = {"default_monthly_credits": 10_000}


@contextmanager
def backup(world):
    def restore():
        with closing(sqlite3.connect(world.path)) as live:
            copy.backup(live)

    with closing(sqlite3.connect(":memory:")) as copy:
        with closing(sqlite3.connect(world.path)) as live:
            live.backup(copy)
        yield restore


@contextmanager
def standby(world, line):
    def fail_over():
        server.promote()
        world.close()
        world.server, line.target = server, server.port
        line.cut()

    with standby_of(world.server) as server:
        yield fail_over


@pytest.fixture
def snapshot(world):
    """Call it to copy the ledger. That gives a function which puts the copy in its place."""
    with ExitStack() as stack:
        if world.kind == "sqlite":
            yield lambda: stack.enter_context(backup(world))
        else:
            line = stack.enter_context(closing(Line(world.server.port)))
            world.database = world.server.url(line.port)
            yield lambda: stack.enter_context(standby(world, line))


def was_logged(caplog):
    return any(
        name == "llm_governor" and level == logging.WARNING
        for name, level, _ in caplog.record_tuples
    )


async def test_a_charge_whose_decision_has_gone_is_stored_again_with_it(world, snapshot, caplog):
    async with world.open(credits=CREDITS) as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        roll_back = snapshot()
        flights = [await tasks.start(Flight(session).run) for _ in range(20)]
        hashes = {row["decision_hash"] for row in world.decisions()}
        roll_back()
        assert [await flight.end() for flight in flights] == ["p:a"] * 20
        assert (await governor.admin.verify()).differences == ()
    assert {row["decision_hash"] for row in world.decisions()} == hashes
    assert (len(world.usage()), world.spent(), world.held()) == (20, 20, 0)
    assert was_logged(caplog)


async def test_holds_that_come_back_are_released_with_their_true_charges(world, snapshot, caplog):
    async with world.open(credits=CREDITS) as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        *finished, running = [await tasks.start(Flight(session).run) for _ in range(6)]
        roll_back = snapshot()
        for flight in finished:
            await flight.end()
        roll_back()
        await until(governor, lambda: len(world.sql("SELECT * FROM holds")) <= 1)
        assert (len(world.sql("SELECT * FROM holds")), world.spent()) == (1, 5)
        await running.end()
        assert (await governor.admin.verify()).differences == ()
    assert [(row["state"], row["estimated"]) for row in world.usage()] == [("completed", 0)] * 6
    assert (world.spent(), world.held(), was_logged(caplog)) == (6, 0, True)


async def test_a_revision_that_goes_down_is_loaded(world, snapshot, caplog):
    async with world.open() as governor:
        session = await governor.session("s", user="ada")
        roll_back = snapshot()
        await governor.admin.update_model("p:a", enabled=False)
        await governor.admin.update_user("ada", monthly_credits=0)
        assert await outcome(session) == "QUOTA_EXCEEDED"
        roll_back()
        attempt = await call(session)
        assert (attempt.route, attempt.decision.config_revision) == ("p:a", 1)
        assert await governor.admin.revision() == 1
        assert (await governor.admin.verify()).differences == ()
    assert was_logged(caplog)


async def test_another_policy_under_the_same_revision_is_loaded(world, snapshot, caplog):
    other = world.folder / "other.json"
    other.write_text(json.dumps(config(models={**MODELS, "p:a": {"multiplier": 3, "quality": 95}})))
    async with world.open() as governor:
        session = await governor.session("s")
        roll_back = snapshot()
        assert await governor.admin.update_model("p:a", enabled=False) == 2
        worker = the_worker()
        stop(worker)  # so that it never sees revision 1 again
        roll_back()
        done = command_line(world, "import", "--config", other, "--yes")
        worker.resume()
        assert done.returncode == 0, done.stdout
        decision = (await call(session, model="p:a")).decision
        assert (decision.config_revision, decision.multiplier_ppm) == (2, 3_000_000)
    assert was_logged(caplog)


async def test_a_session_that_has_gone_is_stored_again(world, snapshot, caplog):
    async with world.open() as governor:
        roll_back = snapshot()
        session = await governor.session("s", user="ada")
        await session.select("q:b")
        roll_back()
        assert await outcome(session) == "q:b"
        assert (await governor.admin.verify()).differences == ()
    assert world.sql("SELECT id, user_id, manual_route FROM sessions") == [
        {"id": "s", "user_id": "ada", "manual_route": "q:b"}
    ]
    assert was_logged(caplog)


async def test_balances_are_those_of_the_ledger_as_it_now_is(world, snapshot):
    async with world.open(users={"ada": {"monthly_credits": 1}}) as governor:
        session = await governor.session("s", user="ada")
        await call(session)
        await governor.admin.top_up(5, user="ada")
        roll_back = snapshot()
        await governor.admin.top_up(-5, user="ada")
        assert await outcome(session) == "QUOTA_EXCEEDED"
        roll_back()
        assert await outcome(session) == "p:a"
