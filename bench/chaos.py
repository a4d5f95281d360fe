"""The long form of the chaos suite. Name scenes to run only those. A failure names its seed."""

import argparse
import os
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import anyio

HERE = Path(__file__).parent
sys.path[0] = str(HERE.parent / "tests")

from chaos.crashes import crash_storm  # noqa: E402
from chaos.judge import ROOMY, Provider  # noqa: E402
from chaos.loads import churn, open_and_close, stampede  # noqa: E402
from chaos.storms import kill_storm  # noqa: E402
from support import World, outcome, together  # noqa: E402


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )


def resident_megabytes():
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


async def kills(world, seed, latency=0.05):
    provider, times = await kill_storm(
        world, seed, kills=1500, rate=50, callers=256, latency=latency
    )
    outcomes, times = provider.outcomes, sorted(times)
    assert outcomes["served"] >= 0.999 * outcomes.total()
    p50, p99 = (1000 * times[int(len(times) * share)] for share in (0.5, 0.99))
    return f"{dict(outcomes)}; recovery p50 {p50:.1f} ms, p99 {p99:.1f} ms"


async def kills_saturated(world, seed):
    return await kills(world, seed, latency=0)


async def sigkill(world, seed):
    calls, indeterminate = await anyio.to_thread.run_sync(crash_storm, world, seed, 200)
    return f"200 crashes, {calls:,} provider calls, {indeterminate:,} indeterminate rows"


async def lock(world, seed):
    async def caller():
        while not over:
            await provider.request(session)
            await anyio.sleep(0.01)

    provider, over, stall = Provider(world, seed, latency=0.05), False, 0
    async with world.open(**ROOMY) as governor, anyio.create_task_group() as tasks:
        session = await governor.session("s")
        for _ in range(64):
            tasks.start_soon(caller)
        await anyio.sleep(1)
        with closing(
            sqlite3.connect(world.path, isolation_level=None, check_same_thread=False)
        ) as rival:
            await anyio.to_thread.run_sync(rival.execute, "BEGIN IMMEDIATE")
            end = time.monotonic() + 10
            while (began := time.monotonic()) < end:
                await anyio.sleep(0.001)
                stall = max(stall, time.monotonic() - began)
        served = provider.outcomes["served"]
        await anyio.sleep(1)
        assert provider.outcomes["served"] > served
        over = True
    await provider.judge()
    return f"{dict(provider.outcomes)}; the loop's longest stall {1000 * stall:.0f} ms"


async def overload(world, seed):
    began, size = time.monotonic(), peak_megabytes()
    provider = await stampede(world, seed, 50_000)
    seconds, growth = time.monotonic() - began, peak_megabytes() - size
    await provider.judge()
    return f"{dict(provider.outcomes)} in {seconds:.1f} s, with {growth:.0f} MB more"


async def edge(world, seed):
    async def rate():
        began = time.monotonic()
        for _ in range(200):
            await together(64, lambda: outcome(other))
        return 200 * 64 / (time.monotonic() - began)

    async with world.open(users={"edge": {"monthly_credits": 1}}, **ROOMY) as governor:
        poor, other = await governor.session("e", user="edge"), await governor.session("o")
        alone = await rate()
        async for attempt in poor.request("hello"):
            async with attempt, anyio.create_task_group() as tasks:
                for _ in range(4000):
                    tasks.start_soon(outcome, poor)
                await anyio.sleep(1)
                beside = await rate()
                tasks.cancel_scope.cancel()
    return f"another user keeps {beside / alone:.0%} of their throughput beside 4,000 waiters"


async def memory(world, seed):
    growth = await churn(world, seed, 100_000, resident_megabytes)
    before, after = await open_and_close(world, 1000)
    assert growth < 20
    assert after == before
    return f"{growth:.1f} MB of growth; threads and descriptors {before}, then {after}"


SCENES = {s.__name__: s for s in (kills, kills_saturated, sigkill, lock, overload, edge, memory)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=SCENES, help=", ".join(SCENES))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--backend", choices=["asyncio", "trio"])
    options = parser.parse_args()
    if len(options.scenes) == 1 and options.backend:
        (name,) = options.scenes
        print(f"{name} --backend {options.backend} --seed {options.seed}: ", end="", flush=True)
        with tempfile.TemporaryDirectory(dir=HERE) as folder:
            world = World(Path(folder).absolute())
            print(anyio.run(SCENES[name], world, options.seed, backend=options.backend))
        return
    for name in options.scenes:
        # The victims of `sigkill` choose their own backends.
        both = ["asyncio"] if name == "sigkill" else ["asyncio", "trio"]
        for backend in [options.backend] if options.backend else both:
            # A process for each, so that its peak memory is its own.
            command = [
                sys.executable,
                __file__,
                name,
                f"--backend={backend}",
                f"--seed={options.seed}",
            ]
            if subprocess.run(command).returncode:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
