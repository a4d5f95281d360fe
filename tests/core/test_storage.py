import gzip
from functools import partial

import pytest
from support import FIXTURES, both_databases, call, outcome, refused, until

from llm_governor import Usage
from llm_governor.storage import migrate

pytestmark = pytest.mark.anyio


async def assert_refused_untouched(world, cause):
    before = world.path.read_bytes()
    with refused("GOVERNOR_STORAGE_UNAVAILABLE", cause):
        async with world.open():
            pass
    assert world.path.read_bytes() == before


async def test_another_programs_database(world):
    world.sql("CREATE TABLE notes (text)")
    await assert_refused_untouched(world, "another program")
    assert list(world.folder.iterdir()) == [world.path]


async def test_a_file_that_is_no_database(world):
    world.path.write_text("my notes\n" * 100)
    await assert_refused_untouched(world, "not a database")


async def test_a_corrupt_ledger(world):
    async with world.open():
        pass
    content = world.path.read_bytes()
    world.path.write_bytes(content[:4096] + b"\xff" * (len(content) - 4096))
    await assert_refused_untouched(world, "corrupt")


async def test_a_newer_schema(world):
    async with world.open():
        pass
    world.sql("PRAGMA user_version = 999")
    await assert_refused_untouched(world, "upgrade")


async def test_a_path_that_cannot_hold_a_ledger(world):
    world.path.mkdir()
    with refused("GOVERNOR_STORAGE_UNAVAILABLE", "cannot be opened"):
        async with world.open():
            pass


async def test_a_migration_applies_whole_or_not_at_all_after_a_backup(world, monkeypatch):
    async with world.open() as governor:
        await call(await governor.session("s"))
    current = list(migrate.MIGRATIONS)
    world.open = partial(world.open, storage={"worker": "thread"})  # which sees the patch
    rewrite = "UPDATE usage_events SET turn = 7;\n"
    monkeypatch.setattr(migrate, "MIGRATIONS", [*current, rewrite + "DROP TABLE missing;\n"])
    await assert_refused_untouched(world, "failed")
    monkeypatch.setattr(migrate, "MIGRATIONS", [*current, rewrite])
    async with world.open():
        assert [row["turn"] for row in world.usage()] == [7]
    (world.path,) = world.folder.glob("*.backup")
    assert [row["turn"] for row in world.usage()] == [1]


@both_databases
async def test_a_charge_that_cannot_be_written_is_kept_and_closes_admission(world):
    async with world.open(storage={"lock_timeout_ms": 0}) as governor:
        session = await governor.session("s")
        with world.rival() as lock:
            async for attempt in session.request("hello"):
                async with attempt:
                    attempt.report(Usage(1000))
                    lock()
            assert await outcome(session) == "GOVERNOR_STORAGE_UNAVAILABLE"
            health = await governor.admin.health()
            assert (health.ok, health.unstored_charges) == (False, 1)
            assert "locked" in health.problems[0]
        await until(governor, world.usage)
        assert await outcome(session) == "p:a"
    assert (world.spent(), world.held()) == (2, 0)


@pytest.mark.parametrize("version", [1, 2])
async def test_a_ledger_of_each_schema_version_opens_whole(world, version):
    fixture = FIXTURES / f"v{version}.db.gz"
    world.path.write_bytes(gzip.decompress(fixture.read_bytes()))
    tables = world.column("SELECT name FROM sqlite_master WHERE type = 'table'")
    before = {table: world.sql(f"SELECT * FROM {table}") for table in tables}
    async with world.open() as governor:
        for table, rows in before.items():
            for old, new in zip(rows, world.sql(f"SELECT * FROM {table}"), strict=True):
                assert old.items() <= new.items()
        report = await governor.admin.verify()
        assert (report.ok, report.decisions, report.usage_rows) == (True, 5, 4)
        session = await governor.session("chat")
        assert (await session.task("job").status()).tokens == 1110
        attempt = await call(session)
    assert (attempt.route, attempt.decision.multiplier_ppm) == ("q:b", 70_000)
    assert (attempt.decision.turn, attempt.decision.user_id) == (3, "ada")


@pytest.mark.parametrize(
    ("tampering", "finding"),
    [
        ("UPDATE balances SET spent_nanos = 1", "the rows say"),
        ("DELETE FROM balances", "the rows say"),
        ("UPDATE usage_events SET input_tokens = 1", "not charged what"),
        ("UPDATE usage_events SET route_id = 'q:b'", "another user, route or rate"),
        ("DELETE FROM usage_events", "neither a hold nor a usage row"),
        ("UPDATE routing_decisions SET turn = 9", "does not match its hash"),
        ("DELETE FROM routing_decisions", "no decision"),
        ("UPDATE candidate_sets SET body = substr(body, 2)", "does not match its digest"),
        ("DELETE FROM candidate_sets", "lost its candidates"),
    ],
)
@both_databases
async def test_verify_finds_each_difference(world, tampering, finding):
    async with world.open() as governor:
        await call(await governor.session("s"))
        assert (await governor.admin.verify()).ok
        world.sql(tampering)
        report = await governor.admin.verify()
    assert not report.ok
    assert finding in " ".join(report.differences)
