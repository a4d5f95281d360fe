"""One measurement of the governor: BACKEND CALLERS SECONDS PROMPTS DIRECTORY."""

import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import workload

from llm_governor import Usage, open_governor


async def measure(callers, seconds, prompts, ledger):
    watch = workload.Stopwatch(callers, seconds)
    calls = 0

    async def call(session):
        nonlocal calls
        prompt = next(prompts)
        async for attempt in session.request(prompt):
            async with attempt:
                calls += 1
                attempt.report(Usage(input_tokens=len(prompt) // 4, output_tokens=20))

    async with open_governor(workload.config(), database=ledger) as governor:
        sessions = [
            await governor.session(f"session{n}", user=f"user{n % workload.USERS}")
            for n in range(callers)
        ]
        async with anyio.create_task_group() as tasks:
            for session in sessions:
                tasks.start_soon(watch.caller, partial(call, session))

    with closing(sqlite3.connect(ledger)) as db:
        for table in ("routing_decisions", "usage_events"):
            (rows,) = db.execute(f"SELECT count(*) FROM {table}").fetchone()
            if rows != calls:
                raise SystemExit(f"{calls} calls, but {rows} rows in {table}")
    watch.report()


if __name__ == "__main__":
    backend, callers, seconds, prompts, directory = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        arguments = int(callers), float(seconds), workload.prompts(prompts)
        anyio.run(measure, *arguments, Path(scratch) / "bench.db", backend=backend)
