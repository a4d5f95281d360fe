"""Random histories, against a simple model of the rules."""

import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import CREDIT, Flight, World, outcome

from chaos.storms import ACTORS
from llm_governor import ProviderError, Usage

PRICES = {"p:a": 2, "q:b": 1, "r:c": 0}  # best first
HOLD_TOKENS = 1002  # the default below, and two for the prompt
SECTIONS = {
    "models": {route: {"multiplier": m, "quality": 90 + m} for route, m in PRICES.items()},
    "credits": {"default_monthly_credits": 5, "hold_tokens": 1000, "max_wait_ms": 0},
    "routing": {"default": "quality_first"},
    "breaker": {"failure_threshold": 10**6},
}
users = st.sampled_from(["ada", "bob"])
routes = st.sampled_from(list(PRICES))
tokens = st.sampled_from([0, 500, 2500])


class Rules(RuleBasedStateMachine):
    """Amounts are thousandths of a credit."""

    def __init__(self):
        super().__init__()
        self.stack, self.life = ExitStack(), ExitStack()
        self.world = World(Path(self.stack.enter_context(tempfile.TemporaryDirectory())))
        self.prices, self.disabled, self.allow, self.limits = dict(PRICES), set(), {}, {}
        self.spent, self.flights = Counter(), []
        self.shared, self.daily, self.at_once = Counter(), None, None

    @initialize(backend=st.sampled_from(["asyncio", "trio"]))
    def start(self, backend):
        self.portal = self.stack.enter_context(start_blocking_portal(backend))
        self.restart()

    def teardown(self):
        while self.flights:
            self.land(0, 0)
        self.life.close()
        self.stack.close()

    def do(self, function, *arguments, **options):
        return self.portal.call(partial(function, *arguments, **options))

    def account(self, user):
        return user, f"{self.world.clock.now:%Y-%m}"

    def today(self):
        """The shared budget that a call counts toward, if there is one."""
        return None if self.daily is None else ("", f"{self.world.clock.now:%Y-%m-%d}")

    def used(self, day):
        held = sum(HOLD_TOKENS * price for flight, _, price in self.flights if flight.day == day)
        return self.shared[day], held

    @rule(daily=st.sampled_from([None, 0, 3, 8]), at_once=st.sampled_from([None, 1, 2]))
    def change_limits(self, daily, at_once):
        patch = {"everyone": {"daily_credits": daily}, "rate_limits": {"max_concurrent": at_once}}
        self.do(self.governor.admin.update_routing, **patch)
        self.daily, self.at_once = daily, at_once

    def held(self, account):
        return sum(HOLD_TOKENS * price for _, owner, price in self.flights if owner == account)

    def expected(self, user, failing=frozenset()):
        account = self.account(user)
        usable = [r for r in PRICES if r not in self.disabled and r in self.allow.get(user, PRICES)]
        if not usable:
            return "NO_MODEL_MATCHED"
        if self.spent[account] + self.held(account) >= self.limits.get(user, 5) * 1000:
            return "QUOTA_EXCEEDED"
        if self.daily is not None and sum(self.used(self.today())) >= self.daily * 1000:
            return "QUOTA_EXCEEDED"
        if (
            self.at_once
            and sum(flight.user == user and flight.counted for flight, _, _ in self.flights)
            >= self.at_once
        ):
            return "RATE_LIMITED"
        return next((route for route in usable[:2] if route not in failing), "FALLBACK_EXHAUSTED")

    @rule(user=users, failing=st.sets(routes), used=tokens)
    def request(self, user, failing, used):
        session, expected = (
            self.do(self.governor.session, user, user=user),
            self.expected(user, failing),
        )
        fail = dict.fromkeys(failing, ProviderError(503))
        assert self.do(outcome, session, fail=fail, usage=Usage(used)) == expected
        self.spent[self.account(user)] += used * self.prices.get(expected, 0)
        self.shared[self.today()] += used * self.prices.get(expected, 0)

    @rule(user=users)
    def take_off(self, user):
        if (route := self.expected(user)) in PRICES:
            session = self.do(self.governor.session, user, user=user)
            _, flight = self.portal.start_task(self.do(Flight, session).run)
            assert flight.routes == [route]
            flight.user, flight.day, flight.counted = user, self.today(), bool(self.at_once)
            self.flights.append((flight, self.account(user), self.prices[route]))

    @precondition(lambda self: self.flights)
    @rule(which=st.integers(0, 9), used=tokens)
    def land(self, which, used):
        flight, account, price = self.flights.pop(which % len(self.flights))
        self.do(flight.end, usage=Usage(used))
        self.spent[account] += used * price
        self.shared[flight.day] += used * price

    @rule(route=routes, enabled=st.booleans(), price=st.integers(0, 3))
    def change_model(self, route, enabled, price):
        self.do(self.governor.admin.update_model, route, enabled=enabled, multiplier=price)
        (self.disabled.discard if enabled else self.disabled.add)(route)
        self.prices[route] = price

    @rule(user=users, limit=st.integers(0, 9), allow=st.sets(routes))
    def change_user(self, user, limit, allow):
        patch = {"monthly_credits": limit, "allow": sorted(allow) or "none"}
        self.do(self.governor.admin.update_user, user, **patch)
        self.limits[user], self.allow[user] = limit, allow

    @rule(days=st.sampled_from([-31, -1, 1, 31]))
    def jump(self, days):
        self.world.clock.advance(days * 86_400)

    @rule(name=st.sampled_from(ACTORS))
    def kill(self, name):
        self.do(self.governor.supervisor.kill, name)

    @precondition(lambda self: not self.flights)
    @rule()
    def restart(self):
        self.life.close()
        opening = self.portal.wrap_async_context_manager(self.world.open(**SECTIONS))
        self.governor = self.life.enter_context(opening)

    @invariant()
    def the_ledger_agrees(self):
        for row in self.world.sql("SELECT * FROM balances"):
            key = row["name"], row["period"]
            expected = (self.spent[key], self.held(key)) if row["name"] else self.used(key)
            assert [row["spent_nanos"], row["held_nanos"]] == [n * CREDIT // 1000 for n in expected]
        assert self.world.spent() == self.spent.total() / 1000
        assert self.do(self.governor.admin.verify).differences == ()


TestRules = Rules.TestCase
TestRules.settings = settings(max_examples=25, stateful_step_count=40)
