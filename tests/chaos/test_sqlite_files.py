"""SQLite's files: overwritten by a backup, restored properly, locked, and grown."""

import fcntl
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing, suppress

import anyio
import pytest
from support import World, call, on_asyncio, outcome, refused

from chaos.hosts import host
from chaos.judge import ROOMY
from chaos.processes import command_line, kill, the_worker
from llm_governor import GovernorError

pytestmark = [pytest.mark.anyio, on_asyncio]
UNAVAILABLE = "GOVERNOR_STORAGE_UNAVAILABLE"
MEGABYTE = 2**20


@pytest.fixture
async def backup(world, tmp_path_factory):
    """A copy of the ledger with three calls in it. The ledger itself goes on to 103."""
    copy = World(tmp_path_factory.mktemp("backup"))
    async with world.open(**ROOMY) as governor:
        session = await governor.session("s")
        for number in range(103):
            if number == 3:
                await governor.admin.backup(copy.path)
            await call(session)
    return copy


def crash(world, simulator):
    with host("work", world, simulator.url, "asyncio") as victim:
        victim.wait_to_finish(20)
        victim.kill(worker_too=True)
    assert wal_of(world).stat().st_size


def wal_of(world):
    return world.folder / "governor.db-wal"


def contents(folder):
    return [(folder / name).read_bytes() for name in ("governor.db", "governor.db-wal")]


async def assert_serves_whole(world, spent):
    async with world.open(**ROOMY) as governor:
        await call(await governor.session("s"))
        assert (await governor.admin.verify()).differences == ()
    assert (world.column("PRAGMA integrity_check"), world.spent()) == (["ok"], spent + 1)


async def test_a_backup_copied_beside_a_stale_wal_is_opened_whole_or_refused(
    world, backup, simulator
):
    crash(world, simulator)
    shutil.copyfile(backup.path, world.path)
    before = contents(world.folder)
    try:
        async with world.open(**ROOMY):
            pass
    except GovernorError as error:
        assert (error.code, "governor restore" in error.message) == (UNAVAILABLE, True)
        assert contents(world.folder) == before
        assert command_line(world, "restore", backup.path).returncode == 0
    await assert_serves_whole(world, 3)


async def test_a_backup_copied_under_a_live_governor_is_not_harmed(world, backup):
    with suppress(GovernorError):  # closing may say that the ledger was replaced
        async with world.open(**ROOMY) as governor:
            session = await governor.session("s")
            for _ in range(20):
                await call(session)
            shutil.copyfile(backup.path, world.path)
            results = {await outcome(session) for _ in range(200)}  # enough for a checkpoint
    if results == {"p:a"}:
        await assert_serves_whole(world, 203)
    else:
        assert results == {UNAVAILABLE}
        assert world.path.read_bytes() == backup.path.read_bytes()
        assert command_line(world, "restore", backup.path).returncode == 0
        await assert_serves_whole(world, 3)


async def test_restore_keeps_the_old_files_aside(world, backup, simulator):
    crash(world, simulator)
    before, copy = contents(world.folder), backup.path.read_bytes()
    done = command_line(world, "restore", backup.path)
    assert done.returncode == 0, done.stdout
    (aside,) = world.folder.glob("governor.db.before-restore-*")
    assert aside.name in done.stdout
    assert (contents(aside), backup.path.read_bytes()) == (before, copy)
    assert world.path.stat().st_mode & 0o777 == 0o600
    await assert_serves_whole(world, 3)


@pytest.mark.parametrize("damage", ["corrupt", "missing"])
async def test_restore_needs_no_usable_ledger(world, backup, damage):
    world.path.write_bytes(b"\xff" * 9000) if damage == "corrupt" else world.path.unlink()
    done = command_line(world, "restore", backup.path)
    assert done.returncode == 0, done.stdout
    await assert_serves_whole(world, 3)


def assert_restore_is_refused(world, file, cause):
    done = command_line(world, "restore", file)
    assert (done.returncode != 0, "Traceback" in done.stdout) == (True, False), done.stdout
    assert re.search(cause, done.stdout), done.stdout
    assert not list(world.folder.glob("*before-restore*"))


async def test_restore_refuses_while_a_governor_runs(world, backup):
    async with world.open(**ROOMY) as governor:
        assert_restore_is_refused(world, backup.path, "in use|running")
        await call(await governor.session("s"))
        kill(the_worker())  # nothing is awaited, so the host stays without one
        assert_restore_is_refused(world, backup.path, "in use|running")
    assert world.spent() == 104


async def test_restore_refuses_a_file_that_does_not_verify(world, backup):
    backup.sql("UPDATE usage_events SET credit_nanos = 1")
    assert_restore_is_refused(world, backup.path, "does not verify")
    backup.path.write_text("my notes\n" * 100)
    assert_restore_is_refused(world, backup.path, "not a database")
    assert world.spent() == 103


async def test_nothing_is_committed_or_checkpointed_without_our_own_lock(world):
    """SQLite up to 3.51.2 can corrupt a file that is written and checkpointed at one instant."""
    storage = {"lock_timeout_ms": 100}
    with ExitStack() as stack:
        async with world.open(storage=storage) as governor:
            session = await governor.session("s")
            await call(session)
            lock = stack.enter_context((world.folder / "governor.db-lock").open())
            fcntl.flock(lock, fcntl.LOCK_EX)
            before = contents(world.folder)
            with refused(UNAVAILABLE, "locked"):
                await call(session)
            assert contents(world.folder) == before
            fcntl.flock(lock, fcntl.LOCK_UN)
            await call(session)
            fcntl.flock(lock, fcntl.LOCK_EX)
    assert world.spent() == 2


async def test_the_wal_shrinks_after_a_long_read(world):
    async with world.open(**ROOMY) as governor:
        session = await governor.session("s")
        with closing(sqlite3.connect(world.path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM ledger").fetchall()
            with anyio.fail_after(60):
                while wal_of(world).stat().st_size < 64 * MEGABYTE:
                    await call(session)
        with anyio.fail_after(30):
            while wal_of(world).stat().st_size > 16 * MEGABYTE:
                await call(session)
