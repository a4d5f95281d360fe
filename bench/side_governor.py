"""One measurement of the governor: BACKEND CALLERS SECONDS PROMPTS DIRECTORY [postgres]."""

import json
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import anyio
import workload

from llm_governor import Usage, open_governor
from llm_governor.storage.ledger import Ledger

counts = Counter()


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
        counts.clear()
        async with anyio.create_task_group() as tasks:
            for session in sessions:
                tasks.start_soon(watch.caller, partial(call, session))

        figures = watch.figures() | {"trips": counts["execute"] / (counts["commit"] or 1)}
        report = await governor.admin.verify()
    if (report.ok, report.decisions, report.usage_rows) != (True, calls, calls):
        raise SystemExit(f"{calls} calls, but {report}")
    return figures


def counting(owner, method):
    def counted(*arguments, **options):
        counts[method] += 1
        return original(*arguments, **options)

    original = getattr(owner, method)
    setattr(owner, method, counted)


def on_postgres(run, directory):
    """A server of its own on loopback, which syncs each commit."""
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    import psycopg
    from support import postgres

    counting(psycopg.RawCursor, "execute")
    counting(Ledger, "commit")
    Path(directory).chmod(0o711)
    with postgres.running(durable=True, within=directory) as server:
        return run(server.url())


if __name__ == "__main__":
    backend, callers, seconds, prompts, directory, *server = sys.argv[1:]
    arguments = int(callers), float(seconds), workload.prompts(prompts)
    run = partial(anyio.run, measure, *arguments, backend=backend)
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        print(json.dumps(on_postgres(run, scratch) if server else run(Path(scratch) / "bench.db")))
