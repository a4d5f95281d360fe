"""Reports and admission on a ledger of five million usage rows, a fifth of them one user's."""

import argparse
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import features
import workload

from llm_governor import open_admin, open_governor

HERE = Path(__file__).parent
SEEDS = 2000


async def seed(ledger):
    prompts = workload.prompts(HERE / "prompts.jsonl")
    async with open_governor(workload.config(), database=ledger) as governor:
        calls = await features.requests(governor, 100, prompts.__next__)
        for _ in range(SEEDS // 100):
            async with anyio.create_task_group() as tasks:
                for call in calls:
                    tasks.start_soon(call)


def multiply(ledger, rows):
    """Copies real rows over 31 days. Their hashes no longer match, which only `verify` minds."""
    copies, today = rows // SEEDS, datetime.now(UTC).date()
    with closing(sqlite3.connect(ledger)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        for copy in range(copies):
            day = today - timedelta(30 - 31 * copy // copies)
            changed = {
                "request_id": f"printf('%08x-%027d', {copy}, id)",
                "day": f"'{day}'",
                "user_id": f"iif(id % 5, 'user' || ((id / 5 + {copy}) % 100), 'user0')",
                "latency_ms": "200 + abs(random()) % 9000",
            }
            for table in ("routing_decisions", "usage_events"):
                columns = [column[1] for column in db.execute(f"PRAGMA table_info({table})")][1:]
                values = ", ".join(changed.get(name, name) for name in columns)
                db.execute(
                    f"INSERT INTO {table} ({', '.join(columns)}) SELECT "
                    f"{values} FROM {table} WHERE id <= {SEEDS}"
                )


def show(name, began):
    print(f"{name:<28}{(time.perf_counter() - began) * 1000:>8.0f} ms", flush=True)


async def report(ledger):
    began = time.perf_counter()
    async with open_admin(database=ledger) as admin:
        show("ready", began)
        await admin.stats()  # rows that were written behind the governor's back are folded once
        (row, *_) = (await admin.usage()).rows
        for name, arguments in [
            *((name, {}) for name in ("stats", "models", "users", "health", "audit_log", "usage")),
            ("usage", {"user": "user7", "route": row["route_id"]}),
            ("usage", {"state": "failed"}),
            ("decisions", {"error_code": "QUOTA_EXCEEDED"}),
            ("explain", {"request_id": row["request_id"]}),
            ("export", {}),
            ("whatif", {"patch": {"routing": {"default": "credit_first"}}}),
        ]:
            began = time.perf_counter()
            await admin.call(name, arguments)
            show(" ".join([name, *arguments]), began)


async def keep_reading(ledger):
    async with open_admin(database=ledger) as admin:
        while True:
            for name in ("stats", "users", "usage"):
                await admin.call(name, {})
            await admin.whatif(patch={})


def rate(folder, prompts):
    return anyio.run(features.measure, features.standard, 256, 3, prompts, folder)["rate"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--prompts", default=HERE / "prompts.jsonl")
    parser.add_argument("--keep-reading", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.keep_reading:
        return anyio.run(keep_reading, options.keep_reading)
    with tempfile.TemporaryDirectory(dir=HERE) as folder:
        ledger = Path(folder) / "bench.db"
        anyio.run(seed, ledger)
        multiply(ledger, options.rows)
        print(f"{'disk for each request':<28}{ledger.stat().st_size / options.rows:>8.0f} bytes")
        anyio.run(report, ledger)
        rates = []
        for _ in range(3):
            with tempfile.TemporaryDirectory(dir=HERE) as empty:
                turn = [rate(empty, options.prompts), rate(folder, options.prompts)]
            with subprocess.Popen([sys.executable, __file__, "--keep-reading", ledger]) as reader:
                rates.append([*turn, rate(folder, options.prompts)])
                reader.kill()
        empty, large, beside = (sorted(column)[1] for column in zip(*rates, strict=True))
        print(f"admission keeps {large / empty:.0%} of the empty ledger's {empty:,.0f} a second,")
        print(
            f"and {beside / large:.0%} of that while another process runs reports without a pause"
        )
    return None


if __name__ == "__main__":
    main()
