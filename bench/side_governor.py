"""One measurement of the governor: BACKEND CALLERS SECONDS PROMPTS DIRECTORY [postgres]."""

import json
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import psutil
import workload

from llm_governor import Usage, open_governor


def peak_megabytes(process):
    """Of another process. Only Linux tells its peak; elsewhere this is what it has now."""
    status = Path(f"/proc/{process.pid}/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    return process.memory_info().rss / 2**20


async def measure(callers, seconds, prompts, ledger, line=None):
    """With a `line` to PostgreSQL, it also counts the round trips for each commit."""
    watch = workload.Stopwatch(callers, seconds)
    calls = 0

    async def call(session):
        nonlocal calls
        prompt = next(prompts)
        async for attempt in session.request(prompt):
            async with attempt:
                calls += 1
                attempt.report(Usage(input_tokens=len(prompt) // 4, output_tokens=20))

    config, began = workload.config(), time.perf_counter()
    async with open_governor(config, database=ledger) as governor:
        opening = time.perf_counter() - began
        sessions = [
            await governor.session(f"session{n}", user=f"user{n % workload.USERS}")
            for n in range(callers)
        ]
        if line:
            line.round_trips = line.commits = 0
        async with anyio.create_task_group() as tasks:
            for session in sessions:
                tasks.start_soon(watch.caller, partial(call, session))

        figures = watch.figures() | {"open": 1000 * opening}
        figures["memory"] += sum(map(peak_megabytes, psutil.Process().children()))  # the worker
        if line:
            figures["trips"] = line.round_trips / line.commits
        report = await governor.admin.verify()
    if (report.ok, report.decisions, report.usage_rows) != (True, calls, calls):
        raise SystemExit(f"{calls} calls, but {report}")
    return figures


def on_postgres(run, seconds, directory):
    """A server of its own on loopback, which syncs each commit."""
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support import servers
    from support.line import Line

    Path(directory).chmod(0o711)
    with servers.running(durable=True, within=directory) as server:
        figures = run(seconds, server.url())
    # Counted in a run of its own, since the line that counts them would slow the timed one.
    with servers.running() as server, closing(Line(server.port)) as line:
        return figures | {"trips": run(seconds / 10, server.url(line.port), line)["trips"]}


def main(backend, callers, seconds, prompts, directory, server=None):
    def run(seconds, *where):
        arguments = int(callers), seconds, workload.prompts(prompts), *where
        return anyio.run(measure, *arguments, backend=backend)

    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        if server:
            return on_postgres(run, float(seconds), scratch)
        return run(float(seconds), Path(scratch) / "bench.db")


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
