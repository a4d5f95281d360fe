"""A host for things to happen to: SCENE DATABASE ARGUMENTS..."""

import asyncio
import ctypes
import json
import os
import resource
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import anyio
from support import Clock, call, config, outcome

from llm_governor import GovernorError, Prompt, Usage, open_governor

from .judge import CONTEXT_TOKENS, ROOMY
from .processes import the_worker

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


def say(word):
    os.write(1, f"{word}\n".encode())


def opened(database, **sections):
    return open_governor(config(**(sections or ROOMY)), database=database, clock=Clock())


async def post(url, document):
    """An SDK would take longer to import than this process lives."""
    body = json.dumps(document).encode()
    async with await anyio.connect_tcp("127.0.0.1", urlsplit(url).port) as stream:
        head = f"POST /v1/chat/completions HTTP/1.0\r\ncontent-length: {len(body)}\r\n\r\n"
        await stream.send(head.encode() + body)
        return json.loads(b"".join([part async for part in stream]).partition(b"\r\n\r\n")[2])


async def ask(session, url):
    """One call to the simulator. Once it is finished, say its id."""
    async for attempt in session.request(Prompt("hello", context_tokens=CONTEXT_TOKENS)):
        async with attempt:
            question = {"model": attempt.model, "messages": [], "user": attempt.request_id}
            usage = (await post(url, question))["usage"]
            attempt.report(Usage(usage["prompt_tokens"], usage["completion_tokens"]))
    say(attempt.request_id)


async def keep_asking(session, url):
    while True:
        await ask(session, url)


def work(database, url, backend, beside=None):
    """Eight callers, for ever. `beside` is a task to run with them."""

    async def main():
        say("starting")
        async with (
            opened(database, **ROOMY, runtime={"close_timeout_ms": 3_600_000}) as governor,
            anyio.create_task_group() as tasks,
        ):
            say("open")
            for number in range(8):
                tasks.start_soon(keep_asking, await governor.session(f"s{number}"), url)
            if beside:
                tasks.start_soon(beside)

    try:
        asyncio.run(main()) if backend == "asyncio" else anyio.run(main, backend=backend)
    except* KeyboardInterrupt:
        say("interrupted")


def work_and_search(database, url, backend):
    """It also reads and copies every file beside the ledger, as an agent's tools do."""

    async def search():
        with tempfile.TemporaryDirectory(dir=folder) as copies:
            while True:
                for file in filter(Path.is_file, folder.iterdir()):
                    with suppress(FileNotFoundError):
                        file.read_bytes()
                        shutil.copy(file, copies)
                say("searched")
                await anyio.sleep(0.02)

    folder = Path(database).parent
    work(database, url, backend, search)


def stay_in_a_call(database, sections):
    """One call of Ada's, with a context of 0.9 credits, which ends when the input does."""

    async def main():
        async with opened(database, **json.loads(sections)) as governor:
            session = await governor.session("s", user="ada")
            prompt = Prompt("hello", context_tokens=900)
            try:
                async for attempt in session.request(prompt, max_output_tokens=50):
                    async with attempt:
                        say("calling")
                        await anyio.to_thread.run_sync(sys.stdin.read)
                        attempt.report(Usage(900, 50))
            except GovernorError as error:
                say(error.code)

    anyio.run(main)


def only_open(database):
    async def main():
        async with opened(database):
            pass

    anyio.run(main)


def fill_the_disk(database, backend):
    def room(size):
        the_worker().rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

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

    anyio.run(main)
    if os.geteuid() == 0:  # root may write to any file, so take that from the workers to come
        assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0) == 0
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
        say(the_worker().pid)

    keep = []
    asyncio.run(main())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
