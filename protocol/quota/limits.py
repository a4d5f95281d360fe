"""The budgets and rates that bind a user, and what an attempt holds against them."""

from collections.abc import Iterable
from datetime import date, timedelta
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from attrs import frozen

from ..config.policy import Policy, RateLimits
from .prices import NANOS, midnight, scaled

SPANS = {"month": "monthly_credits", "week": "weekly_credits", "day": "daily_credits"}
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
    is_request: bool = True  # of its user's: the classifier's call is part of another
