"""Several processes on one ledger."""

import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import psutil
import pytest
from support import CREDIT, TESTS, both_databases, call

from chaos.processes import kill, stop, the_worker
from llm_governor import open_governor


@pytest.fixture
def spender(world):
    def start(finished, in_flight, limit, hard_cap=0):
        command = [
            sys.executable,
            *("-m", "support.spender"),
            world.database,
            *map(str, (finished, in_flight, limit, hard_cap)),
        ]
        process = subprocess.Popen(
            command, cwd=TESTS, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


def go(*processes):
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    return [word for process in processes for word in process.stdout.readline().split()]


@both_databases
def test_four_processes_create_one_ledger_and_share_one_quota(world, spender):
    results = go(*[spender(50, 0, 10) for _ in range(4)])
    assert Counter(results) == {"p:a": 10, "QUOTA_EXCEEDED": 190}
    assert world.spent() == 10


@pytest.mark.anyio
async def test_a_killed_process_leaves_indeterminate_rows_and_spares_the_living(world, spender):
    doomed, living = spender(100, 3, 1000), spender(0, 2, 1000)
    go(doomed, living)
    worker = the_worker(doomed.pid)
    stop(worker)  # or it would settle them itself
    stop(psutil.Process(doomed.pid))
    kill(worker, psutil.Process(doomed.pid))
    async with world.open():
        pass
    rows = world.usage()
    assert Counter(row["state"] for row in rows) == {"completed": 100, "indeterminate": 3}
    context = world.decisions()[-1]["context_tokens"]
    charged = [(row["credit_nanos"], row["estimated"], row["usage_missing"]) for row in rows[100:]]
    assert charged == [(context * CREDIT // 1000, 1, 1)] * 3
    assert context > 0
    assert len(world.sql("SELECT * FROM holds")) == 2
    living.communicate("\n")
    assert (world.spent(), world.held()) == (pytest.approx(102 + 3 * context / 1000), 0)
    assert not list(world.folder.glob("*owner*"))


@pytest.mark.anyio
async def test_a_waiter_is_admitted_when_the_process_with_the_hold_dies(world, spender):
    holder = spender(0, 1, 10)
    go(holder)
    async with open_governor({}, database=world.path) as governor:
        session = await governor.session("mine", user="ada")
        holder.kill()
        await call(session)
    assert [row["state"] for row in world.usage()] == ["indeterminate", "completed"]


@both_databases
def test_four_processes_admit_exactly_what_fits_a_hard_cap(world, spender):
    results = go(*[spender(250, 0, 5, hard_cap=1) for _ in range(4)])
    assert (Counter(results), world.spent()) == ({"p:a": 50, "QUOTA_EXCEEDED": 950}, 5)
