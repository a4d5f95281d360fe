"""SIGKILL, with the provider outside the process that dies."""

import random
import subprocess
import sys
import time

import anyio
from support import TESTS

from llm_governor.simulator import Reply, Simulator

from .judge import settled_rows


def victim(scene, world, *arguments):
    command = [sys.executable, "-m", "chaos.victim", scene, world.database, *map(str, arguments)]
    return subprocess.Popen(command, cwd=TESTS, stdout=subprocess.PIPE, text=True)


def crash_storm(world, seed, crashes):
    """Returns how many calls the provider had, and how many of the rows are indeterminate."""
    dice, finished = random.Random(seed), set()
    with Simulator(lambda _: Reply(input_tokens=dice.randrange(1000), delay=0.002)) as simulator:
        for moment in [dice.uniform(-0.02, 0.15) for _ in range(crashes)]:
            with victim("work", world, simulator.url, dice.choice(["asyncio", "trio"])) as process:
                assert process.stdout.readline() == "starting\n"
                if moment > 0:  # or else it dies while it opens the ledger
                    assert process.stdout.readline() == "open\n"
                time.sleep(abs(moment))
                process.kill()
                finished.update(process.stdout.read().split("\n")[:-1])
    world.outlast_leases()
    finished.discard("open")
    served = {call.body["user"]: call.tokens for call in simulator.calls}
    assert len(served) == len(simulator.calls)
    rows = {request: row for (request, _), row in anyio.run(settled_rows, world).items()}
    assert finished <= served.keys() <= rows.keys()
    for request, row in rows.items():
        charged = row["state"], row["input_tokens"] + row["output_tokens"]
        if request in finished or row["state"] == "completed":
            assert charged == ("completed", served[request]), row
        else:
            assert charged == ("indeterminate", 0), row
    return len(served), sum(row["state"] == "indeterminate" for row in rows.values())
