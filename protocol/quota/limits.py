"""Which budgets and rate limits bind an attempt."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from attrs import frozen

from ..config.policy import Budget, Policy, RateLimits
from .accounts import Account, BudgetKind, Limit, Subject, accounts_of
from .periods import SPANS, Period
from .prices import NANOS, scaled


class BudgetLimit(NamedTuple):
    account: Account
    nanos: int


class RateLimit(NamedTuple):
    subject: Subject
    most: RateLimits


@frozen(eq=False)
class Limits:
    """All that limits one user on one day. Many attempts share one of these."""

    budgets: tuple[BudgetLimit, ...]  # the user's month is first
    rates: tuple[RateLimit, ...]
    names: tuple[Limit, ...]  # for the decision: all but the user's month, which always applies

    @classmethod
    def of(cls, policy: Policy, user: str, claimed_groups: Collection[str], day: str) -> "Limits":
        own, rules = policy.user(user), policy.rules
        budgets = []
        for span, key in SPANS.items():
            credits = getattr(own, key)
            credits = getattr(rules.credits, f"default_{key}") if credits is None else credits
            if credits is not None:
                account = Account("user", user, Period.around(span, day))
                budgets.append(BudgetLimit(account, scaled(credits, NANOS)))
        groups = {*own.groups, *claimed_groups}
        budgets += (
            budget
            for budget in shared_budgets(policy, day)
            if budget.account.kind == "everyone" or budget.account.name in groups
        )
        limits = cls(tuple(budgets), (), tuple(budget.account.limit for budget in budgets[1:]))
        return limits.with_rate(Subject("user", user), own.rate_limits.over(rules.rate_limits))

    @classmethod
    def recorded(cls, names: tuple[Limit, ...], *, user: str, route: str, day: str) -> "Limits":
        """From a stored decision. The sizes are unknown, so this can only settle a hold."""
        budgets = tuple(BudgetLimit(account, 0) for account in accounts_of(names, user, day))
        subjects = Subject("user", user), Subject("route", route)
        rates = (RateLimit(s, RateLimits()) for s in subjects if Limit(s.kind, None) in names)
        return cls(budgets, tuple(rates), names)

    def with_rate(self, subject: Subject, most: RateLimits) -> "Limits":
        if not most.any:
            return self
        rates = *self.rates, RateLimit(subject, most)
        return Limits(self.budgets, rates, (*self.names, Limit(subject.kind, None)))


@lru_cache(8)
def shared_budgets(policy: Policy, day: str) -> tuple[BudgetLimit, ...]:
    def limits(kind: BudgetKind, name: str, budget: Budget) -> Iterable[BudgetLimit]:
        for span, key in SPANS.items():
            if (credits := getattr(budget, key)) is not None:
                account = Account(kind, name, Period.around(span, day))
                yield BudgetLimit(account, scaled(credits, NANOS))

    found = list(limits("everyone", "", policy.rules.everyone))
    for name, group in policy.rules.groups.items():
        found += limits("group", name, group)
    return tuple(found)
