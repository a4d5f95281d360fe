"""A host that forks under load: SCENE DATABASE URL BACKEND ARGUMENTS..."""

import gc
import multiprocessing
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
from support import call, eventually

from llm_governor import GovernorError

from .victim import ask, opened, say, work

FORK = multiprocessing.get_context("fork")


def forked(target, *arguments):
    child = FORK.Process(target=target, args=arguments)
    child.start()
    return child


def on_a_new_loop(function, *arguments):
    """In a thread, since the one that forked still seems to be running its parent's loop."""
    with ThreadPoolExecutor() as pool:
        pool.submit(anyio.run, function, *arguments).result()


async def use_the_inherited(governor, session):
    uses = partial(governor.session, "new"), partial(call, session), governor.admin.usage
    for use in uses:
        try:
            await use()
        except GovernorError as error:
            assert error.code == "GOVERNOR_UNAVAILABLE", error
        else:
            raise AssertionError(f"{use} worked in a forked child")


async def open_another(database, url, is_open, parent_closed):
    async with opened(database) as governor:
        session = await governor.session("child")
        await ask(session, url)
        is_open.release()
        await anyio.to_thread.run_sync(parent_closed.acquire)
        for _ in range(10):
            await ask(session, url)


def fork_and_close(database, url, backend, rounds):
    """Each round forks a child of each kind. The parent closes while half of them still live."""

    async def caller(session):
        while busy:
            await ask(session, url)

    async def main():
        nonlocal busy
        async with opened(database) as governor, anyio.create_task_group() as tasks:
            sessions = [await governor.session(f"s{number}") for number in range(8)]
            for session in sessions:
                tasks.start_soon(caller, session)
            for _ in range(int(rounds)):
                brief = [
                    forked(gc.collect),
                    forked(on_a_new_loop, use_the_inherited, governor, sessions[0]),
                ]
                lasting = [
                    forked(closed.acquire),
                    forked(on_a_new_loop, open_another, database, url, is_open, closed),
                ]
                children.extend(brief + lasting)
                await eventually(partial(is_open.acquire, block=False))
                await eventually(lambda brief=brief: not any(c.is_alive() for c in brief))
            busy = False
            assert (await governor.admin.health()).worker_restarts == 0

    busy, children, is_open, closed = True, [], FORK.Semaphore(0), FORK.Semaphore(0)
    try:
        anyio.run(main, backend=backend)
    finally:
        for _ in children:
            closed.release()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children)


def fork_and_work(database, url, backend):
    """Its child idles until it is killed."""

    async def fork():
        forked(signal.pause)
        say("forked")

    work(database, url, backend, fork)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
