"""One of several hosts, which calls until the quota that they share is spent: URL BACKEND."""

import sys

import anyio

from llm_governor import open_governor
from support import TENTH, config, outcome, together


async def main(url):
    async def spend():
        while (result := await outcome(session, **TENTH)) != "QUOTA_EXCEEDED":
            if result == "p:a":
                print("served", flush=True)
            await anyio.sleep(0.03)

    async with open_governor(config(credits={"hard_cap": True}), database=url) as governor:
        session = await governor.session("shared", user="ada")
        print("ready", flush=True)
        await anyio.to_thread.run_sync(sys.stdin.readline)
        await together(4, spend)


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], backend=sys.argv[2])
