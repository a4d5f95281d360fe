"""What happens to a whole process, or to its disk."""

import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from support import World, both_databases, call, outcome, together

from chaos.crashes import crash_storm, victim
from chaos.judge import ROOMY, Provider, settled_rows
from llm_governor import Usage

BACKENDS = ["asyncio", "trio"]


@both_databases
def test_sigkill_at_random_moments(world):
    calls, indeterminate = crash_storm(world, seed=1, crashes=8)
    assert calls > 0
    assert indeterminate > 0


@pytest.mark.parametrize("calls", [0, 1])
@both_databases
def test_sigkill_in_a_migration(world, calls):
    async def spend():
        async with world.open(**ROOMY) as governor:
            await call(await governor.session("s"))

    if calls:
        anyio.run(spend)
    with victim("die_migrating", world) as process:
        assert process.wait() == -signal.SIGKILL
    assert len(anyio.run(settled_rows, world)) == calls


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_exits_with_every_attempt_settled(world, simulator, backend):
    with victim("work", world, simulator.url, backend) as process:
        said = [process.stdout.readline().strip() for _ in range(30)]
        process.send_signal(signal.SIGINT)
        said += process.stdout.read().split()
    assert (said[-1], world.held()) == ("interrupted", 0)
    states = {row["request_id"]: row["state"] for row in world.usage()}
    assert {states[request] for request in said[2:-1]} == {"completed"}
    assert {call.body["user"] for call in simulator.calls} <= states.keys()


def test_a_governor_that_is_never_closed_does_not_hang_the_exit(world):
    with victim("never_close", world) as process:
        process.wait(30)
    assert world.spent() == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_full_disk_keeps_the_charge_and_refuses_until_there_is_room(world, backend):
    with victim("fill_the_disk", world, backend) as process:
        assert process.stdout.read().split() == ["GOVERNOR_STORAGE_UNAVAILABLE", "1", "p:a"]
    assert (world.spent(), world.held()) == (2, 0)


def test_a_read_only_file_is_refused_until_it_is_writable():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        world = World(Path(folder))
        with victim("read_only", world) as process:
            refusal, later = process.stdout.read().splitlines()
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
