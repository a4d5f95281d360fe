"""Trouble for a whole host, with the provider outside the process that suffers it."""

import random
import time

from llm_governor.simulator import Reply, Simulator

from .hosts import host
from .judge import judge_hosts
from .processes import command_line


def provider(seed):
    dice = random.Random(seed)
    return Simulator(lambda _: Reply(input_tokens=dice.randrange(1000), delay=0.002))


def crash_storm(world, seed, crashes, *, worker_too):
    """Returns how many calls the provider had, and how many of the rows are indeterminate."""
    dice, finished = random.Random(seed), set()
    with provider(seed) as simulator:
        for number in range(crashes):
            backend = dice.choice(["asyncio", "trio"])
            with host("work", world, simulator.url, backend) as victim:
                opening = number % 4 == 0  # then it dies while its worker starts or opens
                victim.wait_to_say("starting") if opening else victim.wait_to_finish(1)
                time.sleep(dice.uniform(0, 0.4 if opening else 0.15))
                victim.kill(worker_too=worker_too)
            finished |= victim.finished
            if not (worker_too or opening):
                assert world.sql("SELECT * FROM holds") == [], "the worker did not settle"
    return judge_hosts(world, simulator, finished)


def fork_storm(world, seed, backend, rounds):
    """Returns how many calls the provider had."""
    with (
        provider(seed) as simulator,
        host("fork_and_close", world, simulator.url, backend, rounds, module="chaos.forker") as one,
    ):
        assert one.wait_to_exit(60 + 10 * rounds) == 0
    assert judge_hosts(world, simulator, one.finished) == (len(one.finished), 0)
    return len(one.finished)


def search_storm(world, seed, backend, commands):
    """The host reads the ledger's files while `governor users` comes and goes. Then it dies."""
    with (
        provider(seed) as simulator,
        host("work_and_search", world, simulator.url, backend) as victim,
    ):
        victim.wait_to_say("searched")
        for _ in range(commands):
            done = command_line(world, "users")
            assert done.returncode == 0, done.stdout
            victim.wait_to_finish(20)
        victim.kill(worker_too=True)
    calls, _ = judge_hosts(world, simulator, victim.finished)
    assert world.column("PRAGMA integrity_check") == ["ok"]
    assert world.column("SELECT action FROM audit_log").count("users") == commands
    return calls
