"""Every limit, as one mechanism: an attempt's hold, and the tally that admits or stops it.

It is pure. The ledger's transaction runs it on stored totals, and what-if on its own.
"""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from enum import Enum, auto
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

from attrs import Factory, define, frozen

from .credits import MAX_NANOS, NANOS, midnight, scaled
from .policy import Policy, RateLimits

SPANS = {"month": "monthly_credits", "week": "weekly_credits", "day": "daily_credits"}
MINUTE_MS = 60_000
FREE = -1  # a hold's `need` on a route that stays open when a budget is spent

Account = tuple[str, str, str]
"""`user`, `group` or `everyone`; its name; and a period, such as 2027-03, 2027-W10 or a date."""
Owner = tuple[str, str]
"""Of a rate limit: `user` or `route`, and its name."""


class Balance(NamedTuple):
    spent: int = 0
    held: int = 0
    granted: int = 0  # by top-ups and refunds
    alerted: int = 0  # the highest percentage that has been told

    def allowance(self, limit: int) -> int:
        """The limit with its adjustments. A limit of 0 stays 0."""
        return limit and limit + self.granted

    def left(self, limit: int) -> int:
        return limit and self.allowance(limit) - self.spent


class Rate(NamedTuple):
    minute: int = 0
    requests: int = 0
    tokens: int = 0
    in_flight: int = 0


def period_of(span: str, day: str) -> str:
    if span == "week":
        return date.fromisoformat(day).strftime("%G-W%V")
    return day[:7] if span == "month" else day


def span_of(period: str) -> str:
    return "week" if "W" in period else "month" if len(period) == 7 else "day"


def reset_time(period: str, timezone: str) -> int:
    span = span_of(period)
    if span == "month":
        return midnight(
            (date.fromisoformat(f"{period}-28") + timedelta(4)).replace(day=1), timezone
        )
    return midnight(date.fromisoformat(period) + timedelta(7 if span == "week" else 1), timezone)


def label(account: Account) -> str:
    """How a record names a budget: `user:month`, `everyone:day` or `group:week:NAME`."""
    kind, name, period = account
    return f"{kind}:{span_of(period)}" + (f":{name}" if kind == "group" else "")


@lru_cache(4096)
def counted_toward(labels: str, user: str, day: str) -> tuple[Account, ...]:
    """The budgets that a record's `limits` names, after the one that every record has."""
    accounts = [("user", user, day[:7])]
    for kind, span, *name in (each.split(":", 2) for each in labels.split("\t") if each):
        if span in SPANS:
            accounts.append((kind, user if kind == "user" else "".join(name), period_of(span, day)))
    return tuple(accounts)


Budgets = tuple[tuple[Account, int], ...]
Rates = tuple[tuple[Owner, RateLimits], ...]


@frozen
class Limits:
    """All that limits one user on one day. The monthly budget is first."""

    budgets: Budgets
    rates: Rates
    labels: str  # of all but the first, between tabs

    @classmethod
    def of(cls, policy: Policy, user: str, claimed_groups: str, day: str) -> "Limits":
        own, rules = policy.user(user), policy.rules
        budgets = []
        for span, key in SPANS.items():
            credits = getattr(own, key)
            credits = getattr(rules.credits, f"default_{key}") if credits is None else credits
            if credits is not None:
                budgets.append((("user", user, period_of(span, day)), scaled(credits, NANOS)))
        groups = {*own.groups, *claimed_groups.split("\t")}
        budgets += (
            b for b in shared_budgets(policy, day) if b[0][0] != "group" or b[0][1] in groups
        )
        rate = own.rate_limits.over(rules.rate_limits)
        labels = [label(account) for account, _ in budgets[1:]] + ["user:rate"] * rate.any
        return cls(tuple(budgets), ((("user", user), rate),) * rate.any, "\t".join(labels))


@lru_cache(8)
def shared_budgets(policy: Policy, day: str) -> Budgets:
    owners = [("everyone", "", policy.rules.everyone)]
    owners += (("group", name, group) for name, group in policy.rules.groups.items())
    return tuple(
        ((kind, name, period_of(span, day)), scaled(credits, NANOS))
        for kind, name, budget in owners
        for span, key in SPANS.items()
        if (credits := getattr(budget, key)) is not None
    )


def budgets_of(holds: "Iterable[Hold]") -> dict[Account, int]:
    """Each with its limit. A user's holds share one tuple, which is read once."""
    return dict(chain.from_iterable({id(hold.budgets): hold.budgets for hold in holds}.values()))


@frozen(weakref_slot=False)
class Hold:
    """An estimate that an attempt in flight keeps against its limits."""

    budgets: Budgets
    nanos: int
    need: int = 1  # how much must be left to admit it: all of `nanos` under a hard cap
    rates: Rates = ()
    tokens: int = 0  # counted toward the rates at once
    task: tuple[str, str, str] | None = None  # its `TaskKey`, and the request that it counts under


class Standing(Enum):
    OPEN = auto()
    WAIT = auto()  # calls in flight may use up what is left
    SHORT = auto()


def standing(limit: int, balance: Balance, need: int) -> Standing:
    left = balance.left(limit)
    if limit and (left - balance.held >= need or need == FREE):
        return Standing.OPEN
    return Standing.WAIT if limit and left > 0 and balance.held else Standing.SHORT


@frozen
class NoRoom:
    account: Account
    limit: int
    balance: Balance


@frozen
class TooFast:
    owner: Owner
    key: str  # of `RateLimits`
    retry_after: float


@frozen
class Alert:
    """A budget has passed this share of its limit, for the first time in its period."""

    kind: str
    name: str
    period: str
    percent: int
    spent_nanos: int
    limit_nanos: int


def _seconds_left(minute: int, now: int) -> float:
    return ((minute + 1) * MINUTE_MS - now) / 1000


@define
class Tally:
    """It must have an entry for each account and owner that it is asked about."""

    balances: dict[Account, Balance] = Factory(dict)
    rates: dict[Owner, Rate] = Factory(dict)

    def admit(self, hold: Hold, now: int) -> NoRoom | TooFast | None:
        """Take the hold, or say what stops it and change nothing."""
        balances, nanos, need, taken = self.balances, hold.nanos, hold.need, []
        for account, limit in hold.budgets:
            spent, held, granted, alerted = balances[account]
            if (not limit or limit + granted - spent - held < need) and (
                stop := self._no_room(hold)
            ):
                return stop
            held = held + nanos if held + nanos < MAX_NANOS else MAX_NANOS
            taken.append((account, _balance((spent, held, granted, alerted))))
        if hold.rates and (too_fast := self._count(hold, now)):
            return too_fast
        balances.update(taken)
        return None

    def _no_room(self, hold: Hold) -> NoRoom | None:
        """A budget that is spent comes before one that may only be, and then the tightest."""

        def severity(stop: NoRoom) -> tuple[int, int]:
            left = stop.balance.left(stop.limit)
            return (1, left - stop.balance.held) if left > 0 else (0, 0)

        stops = [NoRoom(account, limit, self.balances[account]) for account, limit in hold.budgets]
        closed = (s for s in stops if standing(s.limit, s.balance, hold.need) is not Standing.OPEN)
        return min(closed, key=severity, default=None)

    def _current(self, owner: Owner, now: int) -> Rate:
        rate, minute = self.rates[owner], now // MINUTE_MS
        # A minute's grace, for a process whose clock or batch is a little behind.
        return rate if minute <= rate.minute <= minute + 1 else Rate(minute, 0, 0, rate.in_flight)

    def _count(self, hold: Hold, now: int) -> TooFast | None:
        counted = {}
        for owner, most in hold.rates:
            minute, requests, tokens, in_flight = self._current(owner, now)
            if most.requests_per_minute and requests >= most.requests_per_minute:
                return TooFast(owner, "requests_per_minute", _seconds_left(minute, now))
            if most.tokens_per_minute and tokens >= most.tokens_per_minute:
                return TooFast(owner, "tokens_per_minute", _seconds_left(minute, now))
            if most.max_concurrent and in_flight >= most.max_concurrent:
                return TooFast(owner, "max_concurrent", 1.0)
            counted[owner] = _rate((minute, requests + 1, tokens + hold.tokens, in_flight + 1))
        self.rates.update(counted)
        return None

    def settle(
        self, hold: Hold, nanos: int, tokens: int, now: int, *, released: bool = False
    ) -> None:
        """`released`: the hold was reclaimed already, and only the charge is new."""
        balances, freed = self.balances, 0 if released else hold.nanos
        for account, _ in hold.budgets:
            spent, held, granted, alerted = balances[account]
            # A total that stops at the column's maximum is still above every limit.
            spent = spent + nanos if spent + nanos < MAX_NANOS else MAX_NANOS
            balances[account] = _balance((spent, held - freed, granted, alerted))
        for owner, _ in hold.rates:
            minute, requests, counted, in_flight = self._current(owner, now)
            counted = min(counted + max(0, tokens - hold.tokens), MAX_NANOS)
            self.rates[owner] = _rate((minute, requests, counted, in_flight - (not released)))

    def alerts(self, limits: dict[Account, int], percents: tuple[int, ...]) -> Iterator[Alert]:
        lowest = min(percents, default=0)
        for account, limit in limits.items() if percents else ():
            balance = self.balances[account]
            total, used = balance.allowance(limit), 100 * balance.spent
            if limit and used >= lowest * total:
                for percent in sorted(
                    p for p in percents if balance.alerted < p and used >= p * total
                ):
                    self.balances[account] = balance._replace(alerted=percent)
                    yield Alert(*account, percent, balance.spent, total)


_balance = partial(tuple.__new__, Balance)  # a third of the cost of calling the class
_rate = partial(tuple.__new__, Rate)
