"""Too many callers, and too many sessions."""

import threading
from pathlib import Path

import anyio
import psutil

from .judge import ROOMY, Provider


async def stampede(world, seed, callers, **sections):
    provider = Provider(world, seed, failures=0)
    async with world.open(**ROOMY, **sections) as governor:
        sessions = [await governor.session(f"s{n}", user=f"user{n}") for n in range(100)]
        async with anyio.create_task_group() as tasks:
            for number in range(callers):
                tasks.start_soon(provider.request, sessions[number % 100])
    return provider


async def churn(world, seed, calls, measure):
    """Each call has a session of its own and a 10 KB prompt. Returns the growth after a tenth."""

    async def caller(numbers):
        for number in numbers:
            session = await governor.session(f"s{number}", user=f"user{number % 100}")
            await provider.request(session, f"{number} " + "word " * 2000)
            provider.calls.clear()
            provider.tokens.clear()

    provider, sizes = Provider(world, seed, failures=0.2), []
    async with world.open(**ROOMY) as governor:
        for numbers in (iter(range(calls // 10)), iter(range(calls // 10, calls))):
            async with anyio.create_task_group() as tasks:
                for _ in range(64):
                    tasks.start_soon(caller, numbers)
            sizes.append(measure())
    assert provider.outcomes.total() == calls
    return sizes[1] - sizes[0]


async def open_and_close(world, times):
    """Returns the threads, descriptors and child processes, before and after."""

    async def cycle(count):
        for _ in range(count):
            async with world.open(**ROOMY) as governor:
                await provider.request(await governor.session("s"))
        descriptors = len(list(Path("/dev/fd").iterdir()))
        return threading.active_count(), descriptors, len(psutil.Process().children())

    provider = Provider(world, 0)
    return await cycle(1), await cycle(times)
