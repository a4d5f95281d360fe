"""What only a server can do: many hosts, leases, lost connections and restarts."""

import gzip
import logging
import subprocess
import sys
import traceback
from collections import Counter
from contextlib import ExitStack

import anyio
import psycopg
import pytest
from support import FIXTURES, TESTS, Flight, World, call, config, outcome, refused, until
from support.servers import PASSWORD
from typer.testing import CliRunner

from llm_governor import open_governor
from llm_governor.cli import app

pytestmark = [pytest.mark.anyio, pytest.mark.databases("postgres")]
UNAVAILABLE = "GOVERNOR_STORAGE_UNAVAILABLE"


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_change_whose_commit_is_cut_off_is_answered_truly(world, line, when):
    async with world.open() as governor:
        line.cut_at(when, b"INSERT INTO adjustments")
        if when == "before":
            with refused(UNAVAILABLE):
                await governor.admin.top_up(5, user="ada")
            assert world.sql("SELECT * FROM adjustments") == []
        await governor.admin.top_up(5, user="ada")
        assert (await governor.admin.budgets(user="ada"))[0]["left_credits"] == 105


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("statement", [b"INSERT INTO holds", b"INSERT INTO usage_events"])
async def test_a_commit_left_in_doubt_costs_nothing_twice(world, line, when, statement):
    async with world.open(storage={"lock_timeout_ms": 100}) as governor:
        session, served = await governor.session("s"), b"usage" in statement
        line.cut_at(when, statement, stay_down=True)
        assert await outcome(session) == ("p:a" if served else UNAVAILABLE)
        assert await outcome(session) == UNAVAILABLE
        assert not (await governor.admin.health()).ok
        line.down = False
        assert await outcome(session) == "p:a"
        assert (world.spent(), world.held()) == (1 + served, 0)
        assert (await governor.admin.verify()).ok


async def test_a_server_that_stops_answering_is_given_up(world, line):
    async with world.open(storage={"lock_timeout_ms": 100, "lease_ms": 2000}) as governor:
        session, line.down = await governor.session("s"), True
        line.flowing.clear()
        assert await outcome(session) == UNAVAILABLE
        line.down = False
        line.flowing.set()
        await until(governor, lambda: not world.held())
        assert await outcome(session) == "p:a"


async def test_a_lease_is_kept_by_an_idle_host_and_lost_by_an_absent_one(world, line):
    brief = {"lease_ms": 500, "lock_timeout_ms": 100}
    async with (
        world.open(storage=brief) as absent,
        open_governor(config(storage=brief), database=world.server.url()) as idle,
        anyio.create_task_group() as tasks,
    ):
        flights = [
            await tasks.start(Flight(await host.session(name)).run)
            for name, host in (("a", idle), ("b", absent))
        ]
        line.down = True
        line.cut()
        async with open_governor(config(storage=brief), database=world.server.url()) as third:
            await until(third, world.usage)
        assert [(r["session_id"], r["state"]) for r in world.usage()] == [("b", "indeterminate")]
        assert world.spent() > 0  # an estimate, which the true charge replaces
        line.down = False
        for flight in flights:
            await flight.end()
        await until(absent, lambda: world.spent() == 2)
        assert (await idle.admin.verify()).ok
    assert [row["state"] for row in world.usage()] == ["completed"] * 2
    assert [(row["estimated"], row["usage_missing"]) for row in world.usage()] == [(0, 0)] * 2


async def test_a_host_waits_only_for_the_budgets_that_it_needs(world):
    async with world.open(storage={"lock_timeout_ms": 50}) as governor:
        ada, bob = [await governor.session(name, user=name) for name in ("ada", "bob")]
        with psycopg.connect(world.server.url()) as other_host:
            other_host.execute("SELECT FROM llm_governor.locks WHERE key = 'user:ada' FOR UPDATE")
            assert [await outcome(bob), await outcome(ada)] == ["p:a", UNAVAILABLE]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_four_hosts_hold_one_quota_through_a_restart_and_a_cut(world, line, anyio_backend):
    def progress(lines):
        for host in hosts:
            served.extend(host.stdout.readline() for _ in range(lines))

    command, served = [sys.executable, "-m", "support.host", world.database], []
    with ExitStack() as stack:
        hosts = []
        for backend in ("asyncio", "trio") * 2:
            host = subprocess.Popen(
                [*command, backend],
                cwd=TESTS,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            hosts.append(stack.enter_context(host))
            stack.callback(host.kill)
        assert [host.stdout.readline() for host in hosts] == ["ready\n"] * 4
        for host in hosts:
            print(file=host.stdin, flush=True)
        progress(5)
        world.close()
        world.server.crash()
        world.server.start()
        before_the_cut = sum(row["credit_nanos"] for row in world.usage()) / 10**9
        line.cut_at("after", b"INSERT INTO usage_events")
        for host in hosts:
            served.extend(host.stdout)
            assert host.wait() == 0
    assert 0 < before_the_cut < 100
    assert (Counter(served), world.spent(), world.held()) == ({"served\n": 1000}, 100, 0)
    async with world.open() as governor:
        assert (await governor.admin.verify()).ok
    assert Counter(world.column("SELECT action FROM audit_log")) == {
        "seed": 1,
        "alert": 2,
        "verify": 1,
    }


@pytest.mark.parametrize(
    ("password", "tail", "cause"),
    [
        ("wrong-horse", "", "refused the user or the password"),
        (PASSWORD, "&dbname=other", "no such database"),
        (PASSWORD, "&nonsense", "URL is not valid"),
        ("correct%horse", "", "URL is not valid"),
    ],
)
async def test_no_error_or_log_has_the_password(world, caplog, password, tail, cause):
    caplog.set_level(logging.DEBUG)
    settings = config(storage={"url": world.server.url(password=password) + tail})
    with pytest.raises(Exception, match=cause) as caught:
        async with open_governor(settings):
            pass
    assert "horse" not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert caught.value.__context__ is None


async def test_a_newer_schema_is_refused(world):
    async with world.open():
        world.sql("UPDATE schema_version SET version = 999")
    with refused(UNAVAILABLE, "upgrade"):
        async with world.open():
            pass


async def test_migrate_copies_every_row_once_and_the_ledger_goes_on(world):
    def migrate():
        return CliRunner().invoke(app, ["migrate", str(old.path), "--database", world.database])

    old = World(world.folder)
    fixture = FIXTURES / "v1.db.gz"
    old.path.write_bytes(gzip.decompress(fixture.read_bytes()))
    async with old.open():
        assert "is in use" in migrate().output
    old.sql("UPDATE usage_events SET credit_nanos = credit_nanos + 1")
    assert "does not verify" in migrate().output
    old.sql("UPDATE usage_events SET credit_nanos = credit_nanos - 1")
    assert "5 decisions and 4 usage rows. All agree." in migrate().output
    assert "already" in migrate().output
    for table in old.column("SELECT name FROM sqlite_master WHERE type = 'table'"):
        before, after = (each.sql(f"SELECT * FROM {table}") for each in (old, world))
        assert len(before) == len(after)
        assert all(row in after for row in before), table
    async with world.open() as governor:
        assert (await call(await governor.session("chat"))).decision.turn == 3
        assert (await governor.admin.verify()).ok
