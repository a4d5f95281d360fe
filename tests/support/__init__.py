"""What the tests share. One credit is 1,000 tokens at 1x."""

import os
import sqlite3
import time
import weakref
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

import anyio
import pytest

from llm_governor import GovernorError, Prompt, Usage, open_governor

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
FIXTURES = TESTS / "fixtures"
CREDIT = 10**9
ONE_CREDIT = Usage(input_tokens=600, output_tokens=400)
TENTH = {
    "prompt": Prompt("hello", context_tokens=60),
    "max_output_tokens": 40,
    "usage": Usage(60, 40),
}
MONTHS = "FROM balances WHERE kind = 'user' AND length(period) = 7"
MODELS = {
    "p:a": {"multiplier": 1, "quality": 95},
    "q:b": {"multiplier": 1, "quality": 90},
}
# The SDKs leave async generators to the collector on trio.
sdk_warnings = pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
both_databases = pytest.mark.databases("sqlite", "postgres")


def need(found, what):
    """Without it the test is skipped, but never in CI."""
    if not found:
        (pytest.fail if os.environ.get("GOVERNOR_TEST_ALL") else pytest.skip)(f"needs {what}")
    return found


def config(**sections):
    credits = {"tokens_per_credit": 1000, **sections.pop("credits", {})}
    return {"credits": credits, "routing": {"default": "auto"}, "models": MODELS, **sections}


class Clock:
    def __init__(self):
        self.now = datetime(2027, 3, 10, 12, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)


class World:
    """A ledger and a mock clock."""

    kind = "sqlite"

    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "governor.db"
        self.database, self.clock = str(self.path), Clock()

    def open(self, harness=None, extensions=None, **sections):
        return open_governor(
            config(**sections),
            database=self.database,
            clock=self.clock,
            harness=harness,
            extensions=extensions,
        )

    def sql(self, query, *parameters):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(query, parameters)]

    def outlast_leases(self):
        """A file needs none: the kernel tells who has died."""

    @contextmanager
    def rival(self):
        """Gives a function that takes the write lock, until the block ends."""
        with closing(
            sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        ) as db:
            yield lambda: db.execute("BEGIN IMMEDIATE")

    @cached_property
    def _witness(self):
        db = sqlite3.connect(self.path, check_same_thread=False)
        weakref.finalize(self, db.close)
        return db

    def is_decided(self, request_id, index):
        query = "SELECT 1 FROM routing_decisions WHERE request_id = ? AND fallback_index = ?"
        return bool(self._witness.execute(query, (request_id, index)).fetchall())

    def everything_stored(self):
        return [file.read_text("latin-1") for file in self.folder.glob("governor.db*")]

    def column(self, query):
        return [next(iter(row.values())) for row in self.sql(query)]

    def usage(self):
        return self.sql("SELECT * FROM usage_events ORDER BY id")

    def decisions(self):
        return self.sql("SELECT * FROM routing_decisions ORDER BY id")

    def _credits(self, column, table, total):
        """The running totals must agree with the rows. One query, as another process may commit."""
        (sums,) = self.sql(
            f"SELECT (SELECT coalesce(sum({column}), 0) FROM {table}) AS summed,"
            f" (SELECT coalesce(sum({total}), 0) {MONTHS}) AS running"
        )
        assert sums["running"] == sums["summed"]
        return sums["summed"] / CREDIT

    def spent(self):
        return self._credits("credit_nanos", "usage_events", "spent_nanos")

    def held(self):
        return self._credits("nanos", "holds", "held_nanos")


async def call(session, prompt="hello", *, usage=ONE_CREDIT, fail=None, tried=None, **options):
    """Make one request, and return its last attempt. `fail` maps routes to what they raise."""
    async for attempt in session.request(prompt, **options):
        async with attempt:
            if tried is not None:
                tried.append(attempt.route)
            if fail and attempt.route in fail:
                raise fail[attempt.route]
            await anyio.lowlevel.checkpoint()
            attempt.report(usage)
    return attempt


async def outcome(session, *arguments, **options):
    """The route that served, or the code that refused."""
    try:
        return (await call(session, *arguments, **options)).route
    except GovernorError as error:
        return error.code


@contextmanager
def refused(code, match=None):
    with pytest.raises(GovernorError, match=match) as caught:
        yield caught
    assert caught.value.code == code


async def together(count, work):
    results = []

    async def one():
        results.append(await work())

    async with anyio.create_task_group() as tasks:
        for _ in range(count):
            tasks.start_soon(one)
    return results


async def until(governor, condition):
    """Wait for work in the background. Each health check is a round trip through the writer."""
    with anyio.fail_after(20):
        while not condition():
            await governor.admin.health()


def wait_for(condition, seconds=30):
    """Block until another process has done something. Returns what the condition gave."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


async def eventually(condition, seconds=30):
    """As `wait_for`, while the event loop runs. Unlike `until`, it asks nothing of a governor."""
    with anyio.fail_after(seconds):
        while not (found := condition()):
            await anyio.sleep(0.005)
    return found


class Flight:
    """An attempt that stays in flight until the test ends it."""

    def __init__(self, session, **options):
        self._session, self._options = session, options
        self._end, self._ended = anyio.Event(), anyio.Event()
        self.routes = []

    async def run(self, task_status):
        try:
            async for attempt in self._session.request("hello", **self._options):
                async with attempt:
                    self.routes.append(attempt.route)
                    if attempt.index == 0:
                        task_status.started(self)
                        await self._end.wait()
                        if self._error:
                            raise self._error
                    attempt.report(self._usage)
            self.result = attempt.route
        except GovernorError as error:
            self.result = error.code
        self._ended.set()

    async def end(self, error=None, usage=ONE_CREDIT):
        self._error, self._usage = error, usage
        self._end.set()
        await self._ended.wait()
        return self.result


def reasons(decision):
    return {exclusion.route: exclusion.reason for exclusion in decision.exclusions}
