"""A process for things to happen to: SCENE DATABASE ARGUMENTS..."""

import asyncio
import json
import os
import resource
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

import anyio
from support import call, config, outcome

from llm_governor import GovernorError, Usage, open_governor
from llm_governor.storage import migrate

from .judge import ROOMY


def say(word):
    os.write(1, f"{word}\n".encode())


def opened(database):
    return open_governor(config(**ROOMY), database=database)


async def post(url, document):
    """An SDK would take longer to import than this process lives."""
    body = json.dumps(document).encode()
    async with await anyio.connect_tcp("127.0.0.1", urlsplit(url).port) as stream:
        head = f"POST /v1/chat/completions HTTP/1.0\r\ncontent-length: {len(body)}\r\n\r\n"
        await stream.send(head.encode() + body)
        return json.loads(b"".join([part async for part in stream]).partition(b"\r\n\r\n")[2])


def work(database, url, backend):
    async def caller(session):
        while True:
            async for attempt in session.request("hello"):
                async with attempt:
                    ask = {"model": attempt.model, "messages": [], "user": attempt.request_id}
                    usage = (await post(url, ask))["usage"]
                    attempt.report(Usage(usage["prompt_tokens"], usage["completion_tokens"]))
            say(attempt.request_id)

    async def main():
        say("starting")
        async with opened(database) as governor, anyio.create_task_group() as tasks:
            say("open")
            for number in range(8):
                tasks.start_soon(caller, await governor.session(f"s{number}"))

    try:
        asyncio.run(main()) if backend == "asyncio" else anyio.run(main, backend=backend)
    except* KeyboardInterrupt:
        say("interrupted")


def die_migrating(database):
    def fatal(version):
        yield from statements(version)
        os.kill(os.getpid(), signal.SIGKILL)

    async def main():
        async with opened(database):
            pass

    statements, migrate.statements = migrate.statements, fatal
    migrate.MIGRATIONS.append("DELETE FROM usage_events;\n")
    anyio.run(main)


def fill_the_disk(database, backend):
    def room(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async def main():
        async with opened(database) as governor:
            session = await governor.session("s")
            async for attempt in session.request("hello"):
                async with attempt:
                    attempt.report(Usage(1000))
                    room(1)
            say(await outcome(session))
            say((await governor.admin.health()).unstored_charges)
            room(resource.RLIM_INFINITY)
            say(await outcome(session))

    anyio.run(main, backend=backend)


def read_only(database):
    async def main():
        async with opened(database) as governor:
            await call(await governor.session("s"))

    anyio.run(main)  # imports everything, while this user can still read it
    folder = Path(database).parent
    if os.geteuid() == 0:  # root may write to any file
        for path in (folder, database):
            os.chown(path, 65534, -1)
        os.seteuid(65534)
    for mode in (0o400, 0o600):
        Path(database).chmod(mode)
        try:
            anyio.run(main)
            say("served")
        except GovernorError as error:
            say(error)


def never_close(database):
    async def main():
        keep.append(opened(database))
        await call(await (await keep[0].__aenter__()).session("s"))

    keep = []
    asyncio.run(main())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
