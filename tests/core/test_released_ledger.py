"""A ledger that release 0.1.0 wrote must serve under every later version."""

import gzip
import logging

import psycopg
import pytest
from support import FIXTURES, both_databases, on_asyncio, outcome, refused

from llm_governor import Prompt, open_governor

pytestmark = [pytest.mark.anyio, on_asyncio, both_databases]
RELEASED = FIXTURES / "released"
CONFIG = RELEASED / "governor.yml"
CODING = Prompt("Why does it hang?", hint="coding", context_tokens=300)


@pytest.fixture
def tables(world):
    """Puts the released ledger in place, and gives the names of its tables."""
    world.clock.advance(86_400)  # to its last day
    if world.kind == "sqlite":
        world.path.write_bytes(gzip.decompress((RELEASED / "sqlite.db.gz").read_bytes()))
        return world.column("SELECT name FROM sqlite_master WHERE type = 'table'")
    with psycopg.connect(world.database) as db:
        db.execute(gzip.decompress((RELEASED / "postgres.sql.gz").read_bytes()))
    world.outlast_leases()
    names = world.column("SELECT tablename FROM pg_tables WHERE schemaname = 'llm_governor'")
    return [name for name in names if name != "schema_version"]


def opened(world, config=CONFIG):
    return open_governor(config, database=world.database, clock=world.clock)


def counts_the_crashed_attempt(table, row):
    """The last host died in a call. Opening settles that, and so changes these rows."""
    return table == "holds" or row.get("held_nanos") or row.get("in_flight")


async def test_it_opens_whole_and_verifies(world, tables):
    before = {table: world.sql(f"SELECT * FROM {table}") for table in tables}
    async with opened(world) as governor:
        for table, rows in before.items():
            after = world.sql(f"SELECT * FROM {table}")
            for old in rows:
                if not counts_the_crashed_attempt(table, old):
                    assert any(old.items() <= new.items() for new in after), (table, old)
        report = await governor.admin.verify()
    assert report.differences == ()
    assert report.decisions == len(before["routing_decisions"])
    assert report.usage_rows == len(before["usage_events"]) + 1
    assert world.held() == 0


async def test_only_the_crash_that_it_left_open_is_charged_by_estimate(world, tables):
    async with opened(world):
        pass
    settled, left_open = (row for row in world.usage() if row["state"] == "indeterminate")
    assert (settled["credit_nanos"], settled["estimated"]) == (0, 0)
    assert (left_open["input_tokens"], left_open["estimated"]) == (300, 1)


async def test_its_own_config_is_not_said_to_differ(world, tables, caplog):
    caplog.set_level(logging.WARNING)
    async with opened(world) as governor:
        warnings = (await governor.admin.health()).warnings
    assert "differs" not in caplog.text + "".join(warnings)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("multiplier: 0.07", "multiplier: 0.08"),
        ("  hard_cap: true\n", ""),
        ("  cy: {monthly_credits: 0}\n", ""),
    ],
    ids=["a value changed", "a key left out", "a user left out"],
)
async def test_a_changed_config_is_said_to_differ(world, tables, caplog, old, new):
    changed = world.folder / "governor.yml"
    changed.write_text(CONFIG.read_text("utf-8").replace(old, new), "utf-8")
    async with opened(world, changed) as governor:
        warnings = (await governor.admin.health()).warnings
    assert "differs" in caplog.text
    assert "differs" in "".join(warnings)


async def test_it_goes_on_serving(world, tables):
    spent, (task,) = world.spent(), world.sql("SELECT * FROM tasks")
    async with opened(world) as governor:
        ada, child, cy = [await governor.session(s) for s in ("ada-chat", "ada-child", "cy-chat")]
        assert (await ada.task("job").status()).tokens == task["tokens"] > 0
        assert await outcome(ada, CODING) == "q:small"  # as the session had selected
        assert await outcome(child, CODING, tied_to="response-1") == "p:large"
        assert await outcome(cy, CODING, model="p:large") == "QUOTA_EXCEEDED"
        with refused("IDENTITY_REQUIRED"):
            await governor.session("007-chat")  # it was revoked
        assert (await governor.admin.verify()).differences == ()
    assert world.spent() == pytest.approx(spent + 0.021 + 0.07 + 5.5)  # the crash, and two calls


async def test_its_records_can_be_read_and_adjusted(world, tables):
    fallback = next(row["request_id"] for row in world.usage() if row["fallback_index"])
    weighted = next(row["request_id"] for row in world.usage() if row["cache_read_tokens"])
    async with opened(world) as governor:
        admin = governor.admin
        adjusted = {(b["kind"], b["span"]): b["adjusted_credits"] for b in await admin.budgets()}
        assert adjusted["group", "day"] == 2.5
        assert adjusted["everyone", "week"] == 5.5 - 1  # a refund, and credits taken back
        assert len(await admin.explain(fallback)) == 3
        assert len((await admin.usage()).rows) == len(world.usage())
        assert "seed" in [row["action"] for row in (await admin.audit_log()).rows]
        with refused("CONFIG_INVALID", "refunded"):
            await admin.refund(fallback)
        assert await admin.refund(weighted) == 4.25
        assert await admin.update_user("ada", monthly_credits=60) == 5
        assert (await admin.verify()).differences == ()
