"""Random arrivals at half of the peak rate, against a provider that takes 200 ms."""

import argparse
import asyncio
import gc
import random
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter

import anyio
import features
import workload

from llm_governor import open_governor

HERE = Path(__file__).parent
TICK = 0.001


async def measure(rate, seconds, prompts, folder):
    added, stalls, dice, running = [], [], random.Random(0), set()

    async def call(session, due):
        async for attempt in session.request(next(prompts)):
            async with attempt:
                began = perf_counter()
                await asyncio.sleep(0.2)
                waited = perf_counter() - began
                attempt.report(features.USAGE)
        added.append(perf_counter() - due - waited)

    async with open_governor(workload.config(), database=Path(folder) / "steady.db") as governor:
        sessions = [
            await governor.session(f"s{n}", user=f"user{n % workload.USERS}") for n in range(1024)
        ]
        start = due = perf_counter()
        while due < start + seconds:
            before = perf_counter()
            await asyncio.sleep(TICK)
            stalls.append(perf_counter() - before - TICK)
            while due < perf_counter():
                running.add(task := asyncio.create_task(call(dice.choice(sessions), due)))
                task.add_done_callback(running.discard)
                due += dice.expovariate(rate)
        await asyncio.gather(*running)
    return added, stalls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", default=HERE / "prompts.jsonl", help="JSON Lines with `text`")
    parser.add_argument(
        "--shares", type=float, nargs="+", default=[0.5, 0.25, 0.1], help="of the peak"
    )
    options = parser.parse_args()
    scratch = partial(tempfile.TemporaryDirectory, dir=HERE)
    with scratch() as folder:
        peak = anyio.run(features.measure, features.standard, 256, 2, options.prompts, folder)
    print("per second  heap     added ms: p50    p99  loop late ms: p99   most")
    for heap, share in product(("usual", "frozen"), options.shares):
        if heap == "frozen":  # as a host may do once it has started, to shorten full collections
            gc.freeze()
        rate = share * peak["rate"]
        with scratch() as folder:
            runs = asyncio.run(measure(rate, 6, workload.prompts(options.prompts), folder))
        added, stalls = (sorted(1000 * value for value in values) for values in runs)
        print(
            f"{rate:>10,.0f}  {heap:<8}{added[len(added) // 2]:>14.1f}"
            f"{added[len(added) * 99 // 100]:>7.1f}"
            f"{stalls[len(stalls) * 99 // 100]:>19.1f}{stalls[-1]:>7.1f}"
        )


if __name__ == "__main__":
    main()
