"""The ledger worker is killed or stopped under a host that lives."""

import os
import signal
from contextlib import suppress

import anyio
import psutil
import pytest
from support import Flight, both_databases, call, config, eventually, on_asyncio, outcome, together

from chaos.judge import ROOMY, Provider
from chaos.processes import command_line, has_ended, kill, stop, the_worker, workers
from chaos.storms import worker_storm

pytestmark = pytest.mark.anyio
around_a_commit = pytest.mark.parametrize("when", ["before", "after"])


async def restarts(governor):
    return (await governor.admin.health()).worker_restarts


@both_databases
async def test_random_kills_under_load(world):
    provider, _ = await worker_storm(world, 1, blows=4, rate=2, callers=64, latency=0.001)
    assert provider.outcomes["served"] >= 0.999 * provider.outcomes.total() > 0


@on_asyncio
@both_databases
async def test_a_random_stop_under_load(world):
    provider, _ = await worker_storm(
        world, 1, blows=1, rate=2, callers=64, latency=0.001, number=signal.SIGSTOP
    )
    assert provider.outcomes["served"] >= 0.999 * provider.outcomes.total() > 0


@on_asyncio
@around_a_commit
@both_databases
async def test_a_kill_around_the_commit_of_a_session_a_decision_or_a_charge(world, traps, when):
    provider = Provider(world, 1)
    async with world.open(**ROOMY) as governor:
        traps.set(when, "INTO sessions")
        session = await governor.session("s")
        for statement in ("INTO routing_decisions", "INTO usage_events"):
            assert traps.sprung()
            traps.set(when, statement)
            await together(10, lambda: provider.request(session))
        assert await restarts(governor) == 3
    assert provider.outcomes == {"served": 20}
    assert len(world.usage()) == len(world.decisions()) == len(provider.calls)
    await provider.judge()


@on_asyncio
@around_a_commit
@both_databases
async def test_a_kill_around_the_commit_of_an_administrators_change(world, traps, when):
    async with world.open() as governor:
        admin, session = governor.admin, await governor.session("s", user="ada")
        request = (await call(session)).request_id
        traps.set(when, "INTO adjustments")
        await admin.top_up(5, user="ada")
        traps.set(when, "INTO adjustments")
        assert await admin.refund(request) == 1
        traps.set(when, "INTO policy")
        assert await admin.update_user("ada", monthly_credits=7, expected_revision=1) == 2
        assert await restarts(governor) == 3
        assert (await admin.budgets(user="ada"))[0]["left_credits"] == 12
        assert (await call(session)).decision.config_revision == 2
        assert (await admin.verify()).differences == ()
    actions = world.column("SELECT action FROM audit_log")
    assert [actions.count(action) for action in ("top_up", "refund", "update_user")] == [1, 1, 1]


@on_asyncio
@both_databases
async def test_a_refusal_and_an_alert_survive_the_loss_of_their_receipt(world, traps):
    async with world.open(users={"ada": {"monthly_credits": 1}}) as governor:
        session = await governor.session("s", user="ada")
        with governor.subscribe() as events:
            traps.set("after", "INTO usage_events")
            await call(session)
            traps.set("after", "INTO routing_decisions")
            assert await outcome(session) == "QUOTA_EXCEEDED"
            assert await restarts(governor) == 2
            events.end()
            kinds = [type(event).__name__ async for event in events]
    assert sorted(kinds) == ["Alert", "Alert", "DecisionEvent", "DecisionEvent", "UsageEvent"]
    assert (len(world.decisions()), world.spent(), world.held()) == (2, 1, 0)


@on_asyncio
@around_a_commit
@both_databases
async def test_a_stop_around_a_commit(world, traps, when):
    """Before its commit, the stopped worker also holds the locks that the next one needs."""
    async with world.open() as governor:
        session, first = await governor.session("s"), the_worker()
        traps.set(when, "INTO usage_events", signal.SIGSTOP)
        await call(session)
        assert await restarts(governor) == 1
        assert has_ended(first)
    assert ([row["state"] for row in world.usage()], world.spent()) == (["completed"], 1)


@on_asyncio
async def test_a_worker_is_killed_again_while_it_starts(world):
    async with world.open() as governor:
        session = await governor.session("s")
        for _ in range(2):
            kill(*await eventually(workers))
        assert await outcome(session) == "p:a"
        assert await restarts(governor) >= 1  # one that never opened the ledger is not counted


async def test_a_read_is_answered_by_the_next_worker(world):
    async def read():
        assert len(await governor.admin.explain(request)) == 1
        assert await governor.admin.revision() == 1

    async with world.open() as governor, anyio.create_task_group() as tasks:
        request, worker = (await call(await governor.session("s"))).request_id, the_worker()
        stop(worker)
        tasks.start_soon(read)
        tasks.start_soon(governor.admin.revision)
        await anyio.wait_all_tasks_blocked()
        kill(worker)


@on_asyncio
@both_databases
async def test_a_host_between_two_workers_is_not_taken_for_dead(world):
    async with world.open() as governor, anyio.create_task_group() as tasks:
        flight = await tasks.start(Flight(await governor.session("s")).run)
        # Nothing is awaited here, so the host cannot start its next worker.
        kill(the_worker())
        assert command_line(world, "health").returncode == 0
        assert (workers(), world.usage(), world.held() > 0) == ([], [], True)
        await flight.end()
    assert ([row["state"] for row in world.usage()], world.held()) == (["completed"], 0)


async def test_closing_needs_no_living_worker(world):
    async with world.open() as governor:
        await call(await governor.session("s"))
        kill(the_worker())
    assert (world.spent(), world.held(), workers()) == (1, 0, [])
    async with world.open():
        pass
    assert not list(world.folder.glob("*owner*"))


@on_asyncio
async def test_closing_ends_a_stopped_worker(world):
    with anyio.fail_after(60):
        async with world.open():
            worker = the_worker()
            stop(worker)
    assert (has_ended(worker), workers()) == (True, [])


async def test_an_opening_that_is_cancelled_leaves_no_worker(world):
    async def open_for_good():
        async with world.open():
            await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(open_for_good)
        (worker,) = await eventually(workers)
        tasks.cancel_scope.cancel()
    assert not worker.is_running()  # not even as a zombie


@on_asyncio
async def test_the_worker_ignores_signals_that_are_meant_for_its_host(world):
    async with world.open() as governor:
        session, worker = await governor.session("s"), the_worker()
        assert os.getpgid(worker.pid) != os.getpgrp()
        for number in (signal.SIGINT, signal.SIGTERM):
            worker.send_signal(number)
            await call(session)
        assert (the_worker(), await restarts(governor)) == (worker, 0)


async def test_the_hosts_loop_runs_while_the_worker_reads_nothing(world):
    """More is sent than a pipe holds. A host that blocked on it would never wake the worker."""
    async with world.open(**ROOMY) as governor, anyio.create_task_group() as tasks:
        session, worker = await governor.session("s"), the_worker()
        many = {f"{number:0200}": {"monthly_credits": 1} for number in range(3000)}
        stop(worker)
        tasks.start_soon(governor.admin.import_policy, config(**ROOMY, users=many))
        for _ in range(100):
            tasks.start_soon(call, session)
            tasks.start_soon(governor.admin.revision)
        await anyio.wait_all_tasks_blocked()
        assert world.decisions() == []
        with suppress(psutil.NoSuchProcess):  # on a slow machine it has been replaced
            worker.resume()
    assert world.spent() == 100
