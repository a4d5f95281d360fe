"""A process that makes calls on a shared ledger: PATH finished in_flight limit hard_cap."""

import sys

import anyio

from llm_governor import open_governor
from support import TENTH, Flight, config, outcome, together


async def main(path, finished, in_flight, limit, hard_cap):
    async with open_governor(
        config(users={"ada": {"monthly_credits": limit}}, credits={"hard_cap": bool(hard_cap)}),
        database=path,
    ) as governor:
        session = await governor.session("shared", user="ada")
        print("ready", flush=True)
        await anyio.to_thread.run_sync(sys.stdin.readline)
        results = await together(finished, lambda: outcome(session, **(TENTH if hard_cap else {})))
        async with anyio.create_task_group() as tasks:
            flights = [await tasks.start(Flight(session).run) for _ in range(in_flight)]
            print(*results, flush=True)
            await anyio.to_thread.run_sync(sys.stdin.readline)
            for flight in flights:
                await flight.end()


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], *map(int, sys.argv[2:]))
