"""The long form of the chaos suite. Name scenes to run only those. A failure names its seed."""

import argparse
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import anyio
import psutil
import sniffio

HERE = Path(__file__).parent
sys.path[0] = str(HERE.parent / "tests")

from chaos.crashes import crash_storm, fork_storm, search_storm  # noqa: E402
from chaos.judge import ROOMY, Provider  # noqa: E402
from chaos.loads import churn, open_and_close, stampede  # noqa: E402
from chaos.storms import kill_storm, worker_storm  # noqa: E402
from support import World, outcome, servers, together  # noqa: E402
from support.postgres import PostgresWorld  # noqa: E402


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )


def resident_megabytes():
    """Of the host and its worker."""
    host = psutil.Process()
    return sum(process.memory_info().rss for process in (host, *host.children())) / 2**20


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


async def worker_kills(world, seed, blows=10, number=signal.SIGKILL):
    """Within 30 seconds."""
    provider, times = await worker_storm(
        world, seed, blows=blows, rate=blows / 30, callers=256, latency=0.05, number=number
    )
    outcomes = provider.outcomes
    assert outcomes["served"] >= 0.999 * outcomes.total()
    return f"{dict(outcomes)}; the longest of {blows} recoveries {1000 * max(times):.0f} ms"


async def worker_stops(world, seed):
    return await worker_kills(world, seed, 5, signal.SIGSTOP)


async def sigkill(world, seed, worker_too=True):
    storm = partial(crash_storm, world, seed, 200, worker_too=worker_too)
    calls, indeterminate = await anyio.to_thread.run_sync(storm)
    return f"200 crashes, {calls:,} provider calls, {indeterminate:,} indeterminate rows"


async def sigkill_host(world, seed):
    return await sigkill(world, seed, worker_too=False)


async def forks(world, seed):
    calls = await anyio.to_thread.run_sync(
        fork_storm, world, seed, sniffio.current_async_library(), 15
    )
    return f"60 forks, {calls:,} provider calls"


async def search(world, seed):
    calls = await anyio.to_thread.run_sync(
        search_storm, world, seed, sniffio.current_async_library(), 20
    )
    return f"20 commands beside a host that reads the ledger's files, {calls:,} provider calls"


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
        with world.rival() as take_the_lock:
            await anyio.to_thread.run_sync(take_the_lock)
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
    assert growth < 20
    return f"{growth:.1f} MB of growth"


async def opens(world, seed):
    before, after = await open_and_close(world, 1000)
    assert after == before
    return f"1,000 opens; threads, descriptors and processes {before}, then {after}"


SCENES = {
    scene.__name__: scene
    for scene in (
        *(kills, kills_saturated, worker_kills, worker_stops, sigkill, sigkill_host),
        *(forks, search, lock, overload, edge, memory, opens),
    )
}


@contextmanager
def new_world(postgres):
    with tempfile.TemporaryDirectory(dir=HERE) as scratch:
        folder = Path(scratch).absolute()
        if not postgres:
            yield World(folder)
            return
        folder.chmod(0o711)  # the server may run as another user
        with (
            servers.running(durable=True, within=folder) as server,
            closing(PostgresWorld(folder, server)) as world,
        ):
            yield world


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=SCENES, help=", ".join(SCENES))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--backend", choices=["asyncio", "trio"])
    parser.add_argument("--postgres", action="store_true", help="on a local server, not a file")
    options = parser.parse_args()
    flags = [f"--seed={options.seed}", *["--postgres"] * options.postgres]
    if options.postgres:  # there, the ledger has no files to read
        options.scenes = [name for name in options.scenes if name != "search"]
    if len(options.scenes) == 1 and options.backend:
        (name,) = options.scenes
        print(f"{name} --backend={options.backend} {' '.join(flags)}: ", end="", flush=True)
        with new_world(options.postgres) as world:
            print(anyio.run(SCENES[name], world, options.seed, backend=options.backend))
        return
    for name in options.scenes:
        # The victims of `sigkill` choose their own backends.
        both = ["asyncio"] if name.startswith("sigkill") else ["asyncio", "trio"]
        for backend in [options.backend] if options.backend else both:
            # A process for each, so that its peak memory is its own.
            command = [sys.executable, __file__, name, f"--backend={backend}", *flags]
            if subprocess.run(command).returncode:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
