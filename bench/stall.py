"""The host loop's longest stall, while three slow reports run and 100 quick reads are made.

Give it a directory for the ledger. `run.py` runs it on each version.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import anyio
import workload

from llm_governor import Usage, open_governor

HERE = Path(__file__).parent
CALLERS, CALLS_EACH = 250, 80  # enough rows that `verify` is slow
TICK_SECONDS = 0.001


async def fill(governor):
    async def caller(number):
        session = await governor.session(f"s{number}", user=f"user{number % workload.USERS}")
        for _ in range(CALLS_EACH):
            async for attempt in session.request(next(prompts)):
                async with attempt:
                    attempt.report(Usage(200, 20))

    prompts = workload.prompts(HERE / "prompts.jsonl")
    async with anyio.create_task_group() as tasks:
        for number in range(CALLERS):
            tasks.start_soon(caller, number)


async def read(admin):
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(admin.verify)
        await anyio.sleep(0.05)  # for the reports to get under way
        for _ in range(100):
            tasks.start_soon(admin.revision)


async def measure(ledger):
    async def tick():
        while True:
            began = time.perf_counter()
            await anyio.sleep(TICK_SECONDS)
            stalls.append(time.perf_counter() - began - TICK_SECONDS)

    stalls = []
    async with open_governor(workload.config(), database=ledger) as governor:
        await fill(governor)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(tick)
            began = time.perf_counter()
            await read(governor.admin)
            seconds = time.perf_counter() - began
            tasks.cancel_scope.cancel()
    return {"stall_ms": 1000 * max(stalls), "reports_ms": 1000 * seconds}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else HERE) as scratch:
        print(json.dumps(anyio.run(measure, Path(scratch) / "bench.db")))
