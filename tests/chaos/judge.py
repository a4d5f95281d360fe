"""A provider that keeps its own count, and the comparison of that count with the ledger."""

import random
from collections import Counter

import anyio

from llm_governor import GovernorError, ProviderError, Usage

CONTEXT_TOKENS = 70  # of each call that a host in another process makes
ROOMY = {
    # Every kind of limit is counted, and none is ever reached.
    "credits": {"default_monthly_credits": 10**9, "default_daily_credits": 10**9, "hard_cap": True},
    "everyone": {"weekly_credits": 10**9},
    "rate_limits": {"requests_per_minute": 10**9, "max_concurrent": 10**9},
    "breaker": {"failure_threshold": 10**6},
    "fallback": {"max_attempts": 9, "same_route_retries": 8, "backoff_ms": 0},
}


class Provider:
    def __init__(self, world, seed, failures=0.05, latency=0):
        self.world, self.dice = world, random.Random(seed)
        self.failures, self.latency = failures, latency
        self.calls = Counter()
        self.tokens = {}  # of the calls that it finished
        self.outcomes = Counter()

    async def serve(self, attempt):
        key = attempt.request_id, attempt.index
        assert self.world.is_decided(*key), "a provider was called without a durable decision"
        self.calls[key] += 1
        await anyio.sleep(self.dice.uniform(0, 2 * self.latency))
        usage = Usage(self.dice.randrange(1, 500), self.dice.randrange(2, 500))
        self.tokens[key] = usage.total_tokens
        attempt.report(usage)
        if self.dice.random() < self.failures:
            raise ProviderError(503)

    async def request(self, session, prompt="hello"):
        try:
            async for attempt in session.request(prompt):
                async with attempt:
                    await self.serve(attempt)
        except GovernorError as error:
            self.outcomes[str(error.code)] += 1
        else:
            self.outcomes["served"] += 1

    async def judge(self):
        """Call this once the governor is closed."""
        assert set(self.calls.values()) <= {1}
        rows = await settled_rows(self.world)
        for key in self.calls.keys() | rows.keys():
            row = rows[key]
            if key in self.tokens:
                assert row["input_tokens"] + row["output_tokens"] == self.tokens[key], row
                assert not row["estimated"], row
            elif key in self.calls:
                assert row["estimated"], row
            else:
                assert (row["state"], row["credit_nanos"]) == ("not_dispatched", 0), row


async def settled_rows(world):
    async with world.open(**ROOMY) as governor:
        assert (await governor.admin.verify()).differences == ()
    assert world.sql("SELECT * FROM holds") == []
    assert world.sql("SELECT * FROM rates WHERE in_flight != 0") == []
    return {(row["request_id"], row["fallback_index"]): row for row in world.usage()}


def judge_hosts(world, simulator, finished):
    """For hosts in other processes, which have all ended, and which said what they had finished.

    Returns how many calls the provider had, and how many of the rows are indeterminate.
    """
    world.outlast_leases()
    served = {call.body["user"]: call.tokens for call in simulator.calls}
    assert len(served) == len(simulator.calls)
    rows = {request: row for (request, _), row in anyio.run(settled_rows, world).items()}
    assert finished <= served.keys() <= rows.keys()
    for request, row in rows.items():
        charged = row["state"], row["input_tokens"] + row["output_tokens"]
        if request in finished or row["state"] == "completed":
            assert charged == ("completed", served[request]), row
        elif row["state"] == "not_dispatched":  # the worker found no host to give its grant to
            assert (request in served, row["credit_nanos"]) == (False, 0), row
        else:
            assert charged == ("indeterminate", CONTEXT_TOKENS), row
            assert row["estimated"] and row["usage_missing"], row
    return len(served), sum(row["state"] == "indeterminate" for row in rows.values())
