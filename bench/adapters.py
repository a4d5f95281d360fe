"""Time each adapter beside its bare harness, against the simulator in another process."""

import argparse
import asyncio
import gc
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anyio

HERE = Path(__file__).parent
sys.path[0] = str(HERE.parent / "tests")
os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")

from support import config  # noqa: E402
from support.adapters import DRIVERS, BlockingSdk  # noqa: E402

from llm_governor import blocking, open_governor  # noqa: E402
from llm_governor.simulator import Reply, Simulator  # noqa: E402

CALLERS, CHUNKS = 64, 300
PROMPT = "Which five stores had the highest average order value last year?"


def serve(pipe):
    with Simulator(
        lambda body: Reply(output_tokens=CHUNKS if body.get("stream") else 20)
    ) as simulator:
        pipe.send(simulator.url)
        pipe.recv()


async def rate(driver, seconds):
    async def caller():
        calls = 0
        while time.perf_counter() < began + seconds:
            await driver.ask(PROMPT)
            calls += 1
        return calls

    began = time.perf_counter()
    return sum(await asyncio.gather(*(caller() for _ in range(CALLERS)))) / (
        time.perf_counter() - began
    )


async def chunk_time(driver):
    """This thread's CPU time from the first chunk to the last, so the commits are left out."""
    if driver.__class__ is BlockingSdk:
        with await driver.create(PROMPT, stream=True) as stream:
            times = [time.thread_time() for _ in stream][3:-4]
    else:
        times = [time.thread_time() async for _ in driver.stream(PROMPT)]
    return (times[-1] - times[0]) / len(times) * 1e6


async def compare(name, url, folder, rounds):
    kind, protocol = DRIVERS[name]
    settings = config(credits={"default_monthly_credits": 10**9})
    async with AsyncExitStack() as stack:
        database = Path(folder) / f"{name}.db"
        if kind is BlockingSdk:
            source = stack.enter_context(
                blocking.open_governor(settings, database=database)
            ).session("s")
        else:
            governor = await stack.enter_async_context(open_governor(settings, database=database))
            source = await governor.session("s")
        sides = kind(protocol, url, None), kind(protocol, url, source)
        for side in sides:
            stack.push_async_callback(side.close)
            await rate(side, 0.2)
        gc.freeze()  # or a full collection of the imported harnesses lands in one side's turn
        rates = [[await rate(side, 1.2) for side in sides] for _ in range(rounds)]
        chunks = [[await chunk_time(side) for side in sides] for _ in range(20 * rounds)]
    bare, chunk = (statistics.median(pair[0] for pair in pairs) for pairs in (rates, chunks))
    added = statistics.median(with_it - without for without, with_it in chunks)
    share = statistics.median(with_it / without for without, with_it in rates)
    print(
        f"{name:<24}{bare:>14,.0f}{share:>10.0%}{chunk:>16.0f}{added:>+10.1f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in DRIVERS if name.startswith("Sdk") or name.endswith("chat")]
    parser.add_argument("adapters", nargs="*", default=usual, help=", ".join(DRIVERS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    url = ours.recv()
    print(f"{'adapter':<24}{'bare calls/s':>14}{'governed':>10}{'bare µs/chunk':>16}{'added':>10}")
    with tempfile.TemporaryDirectory(dir=HERE) as folder:
        for name in options.adapters:
            anyio.run(compare, name, url, folder, options.rounds)


if __name__ == "__main__":
    main()
