"""What happens to a whole host, or to its disk."""

import json
import os
import signal
import sqlite3
import threading
from contextlib import closing, suppress

import anyio
import psutil
import pytest
from support import both_databases, call, need, on_asyncio, outcome, together, wait_for

from chaos.crashes import crash_storm
from chaos.hosts import host
from chaos.judge import ROOMY, Provider, judge_hosts, settled_rows
from chaos.processes import has_ended, kill, stop
from llm_governor import Prompt, Usage
from llm_governor.simulator import Reply

BACKENDS = ["asyncio", "trio"]


@pytest.mark.parametrize("worker_too", [False, True], ids=["host alone", "worker too"])
@both_databases
def test_sigkill_at_random_moments(world, worker_too):
    calls, indeterminate = crash_storm(world, seed=1, crashes=4, worker_too=worker_too)
    assert calls > 0
    assert indeterminate > 0


@pytest.mark.parametrize("calls", [0, 1])
@both_databases
def test_sigkill_in_a_migration(world, traps, monkeypatch, calls):
    async def spend():
        async with world.open(**ROOMY) as governor:
            await call(await governor.session("s"))

    if calls:
        anyio.run(spend)
    with monkeypatch.context() as patch:
        patch.setenv("CHAOS_MIGRATION", "DELETE FROM usage_events;\n")
        traps.set("before", "DELETE FROM usage_events", host_too=True)
        with host("only_open", world) as victim:
            assert victim.wait_to_exit() == -signal.SIGKILL
    assert len(anyio.run(settled_rows, world)) == calls


@on_asyncio
@pytest.mark.anyio
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
@both_databases
async def test_dying_in_a_call_is_no_way_round_a_hard_cap(world, number):
    capped = {"credits": {"hard_cap": True}, "users": {"ada": {"monthly_credits": 1}}}
    with host("stay_in_a_call", world, json.dumps(capped)) as victim:
        victim.wait_to_say("calling")
        worker = victim.worker
        victim.process.send_signal(number)
        wait_for(lambda: has_ended(worker))
    (row,) = world.usage()
    assert (row["state"], row["input_tokens"], row["output_tokens"]) == ("indeterminate", 900, 0)
    assert (row["estimated"], row["usage_missing"], world.spent(), world.held()) == (1, 1, 0.9, 0)

    async with world.open(**capped) as governor:
        session = await governor.session("s")
        again = {"prompt": Prompt("hello", context_tokens=900), "max_output_tokens": 50}
        assert await outcome(session, **again) == "QUOTA_EXCEEDED"
        health = await governor.admin.health()
        assert (health.ok, health.indeterminate_attempts) == (True, 1)
        assert "indeterminate" in "".join(health.warnings)
        assert await governor.admin.refund(row["request_id"]) == 0.9
        assert await outcome(session, **again) == "p:a"
        assert (await governor.admin.verify()).differences == ()
        world.clock.advance(31 * 86_400)
        assert (await governor.admin.health()).indeterminate_attempts == 0


@both_databases
def test_a_stopped_worker_does_not_outlive_its_host(world, simulator):
    with host("work", world, simulator.url, "asyncio") as victim:
        victim.wait_to_finish(10)
        worker = victim.worker
        try:
            stop(worker)
            victim.process.kill()
            wait_for(lambda: has_ended(worker))
        finally:
            kill(worker)
    judge_hosts(world, simulator, victim.finished)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_exits_with_every_attempt_settled(world, simulator, capfd, backend):
    with host("work", world, simulator.url, backend, process_group=0) as victim:
        victim.wait_to_finish(30)
        worker = victim.worker
        os.killpg(victim.process.pid, signal.SIGINT)  # as a terminal does
        assert victim.wait_to_exit() == 0
    assert (victim.said[-1], world.held()) == ("interrupted", 0)
    states = {row["request_id"]: row["state"] for row in world.usage()}
    assert {states[request] for request in victim.finished} == {"completed"}
    assert {call.body["user"] for call in simulator.calls} <= states.keys()
    assert "indeterminate" not in states.values()
    assert has_ended(worker)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_waits_for_no_provider(world, simulator, backend):
    """The provider never answers, and an ordinary close would wait an hour for it."""
    simulator.default = Reply(gate=threading.Event())
    with host("work", world, simulator.url, backend, process_group=0) as victim:
        victim.wait_for(lambda: len(simulator.calls) == 8)
        os.killpg(victim.process.pid, signal.SIGINT)
        assert victim.wait_to_exit() == 0
    assert [row["state"] for row in world.usage()] == ["cancelled"] * 8


def test_a_governor_that_is_never_closed_does_not_hang_the_exit(world):
    with host("never_close", world) as victim:
        victim.wait_to_exit(30)
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int(victim.said[0]))
        wait_for(lambda: has_ended(worker))
    assert world.spent() == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_full_disk_keeps_the_charge_and_refuses_until_there_is_room(world, backend):
    need(hasattr(psutil.Process, "rlimit"), "a way to limit another process")
    with host("fill_the_disk", world, backend) as victim:
        victim.wait_to_exit()
    assert victim.said == ["GOVERNOR_STORAGE_UNAVAILABLE", "1", "p:a"]
    assert (world.spent(), world.held()) == (2, 0)


def test_a_read_only_file_is_refused_until_it_is_writable(world):
    with host("read_only", world) as victim:
        victim.wait_to_exit()
    refusal, later = victim.said
    assert refusal.startswith("GOVERNOR_STORAGE_UNAVAILABLE")
    assert ("read-only" in refusal, later, world.spent()) == (True, "served", 2)


@pytest.mark.anyio
async def test_calls_wait_for_a_lock_while_the_hosts_loop_runs(world):
    async def hold_the_lock(task_status):
        with closing(sqlite3.connect(world.path, isolation_level=None)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            task_status.started()
            for _ in range(2000):
                await anyio.lowlevel.checkpoint()
            assert not provider.calls

    provider = Provider(world, 1)
    async with world.open(**ROOMY) as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        await tasks.start(hold_the_lock)
        await together(10, lambda: provider.request(session))
    assert provider.outcomes == {"served": 10}
    await provider.judge()


@pytest.mark.anyio
async def test_a_ledger_that_is_moved_away_is_neither_written_nor_replaced(world):
    away = world.folder / "away"
    async with world.open() as governor:
        session = await governor.session("s")
        async for attempt in session.request("hello"):
            async with attempt:
                attempt.report(Usage(1000))
                world.path.rename(away)
        assert await outcome(session) == "GOVERNOR_STORAGE_UNAVAILABLE"
        assert not world.path.exists()
        world.path.touch()
        assert "replaced" in (await governor.admin.health()).problems[0]
        away.rename(world.path)
        assert await outcome(session) == "p:a"
    assert world.spent() == 2
